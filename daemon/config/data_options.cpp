#include "daemon/config/data_options.h"

#include "base/host.h"

namespace trainerd::config {
namespace {

std::string data_path_in(const Settings& s) {
  for (const char* flag : {"data_dir", "train_data", "validation_data"}) {
    if (s.has(flag)) return s.text(flag);
  }
  return "";
}

LayoutFlags layout_flags_in(const Settings& s) {
  return {.train_data = s.path("train_data"),
          .validation_data = s.path("validation_data"),
          .image_root = s.path("image_root"),
          .label_from = s.text("label_from"),
          .path_column = s.text("path_column"),
          .label_column = s.text("label_column"),
          .split_column = s.text("split_column"),
          .class_names = s.path("class_names"),
          .group_column = s.text("group_column"),
          .task = s.has("task") ? std::optional(task_in(s)) : std::nullopt};
}

}  // namespace

TaskKind task_in(const Settings& s) { return task_named(s.text("task")); }

bool names_data(const Settings& s) { return !data_path_in(s).empty(); }

DataOptions data_options_in(const Settings& s) {
  DataOptions data{
      .path = data_path_in(s),
      .use = s.boolean("eval") ? DataOptions::Use::validation : DataOptions::Use::training,
      .classes = s.integer("num_classes"),
      .validation_fraction = s.real("validation_fraction"),
      .folds = static_cast<int>(s.integer("folds")),
      .fold = static_cast<int>(s.integer("fold")),
      .layout = layout_flags_in(s),
      .pixels = pixel_options_in(s),
      .index_folder = cache_folder(),
      .storage = {s.real("read_timeout_secs")}};
  if (data.fold > data.folds)
    throw BadInput("--fold={} needs --folds={} or more", data.fold, std::max(data.fold, 2));
  if (data.fold > 0 && data.validation_fraction > 0)
    throw BadInput(
        "--folds and --validation_fraction both give the validation split. Leave one out");
  if (s.has("cache_dir")) {
    data.cache = {s.text("cache_dir"), static_cast<Index>(s.real("cache_size_gb") * 0x1p30)};
  }
  return data;
}

}  // namespace trainerd::config
