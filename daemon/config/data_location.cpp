#include "daemon/config/data_location.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/config/assignments.h"
#include "daemon/config/data_options.h"

namespace trainerd::config {
namespace {

constexpr std::array kSelectionFlags{
    "validation_fraction", "train_data",   "validation_data", "image_root",
    "split_column",        "group_column", "folds",           "fold"};

bool is_same_place(const Path& one, const Path& other) {
  std::error_code ignored;
  return one == other || equivalent(one, other, ignored);
}

bool names_new_path(const Settings& given, const Settings& saved, const char* flag) {
  return given.has(flag) && !is_same_place(given.text(flag), saved.text(flag));
}

// Returns where `path` is once `folder` has moved, or nothing if it lies outside that folder.
std::optional<Path> after_move(const Path& path, const Path& folder, const Path& destination) {
  const Path inside = path.lexically_relative(folder);
  if (inside.empty() || *inside.begin() == "..") return std::nullopt;
  return inside == "." ? destination : destination / inside;
}

}  // namespace

Settings without_replaced_data(Settings saved, const Settings& given) {
  if (!given.has("data_dir")) {
    if (given.has("train_data") && !saved.has("train_data")) saved.set("data_dir", "");
    return saved;
  }
  if (!names_new_path(given, saved, "data_dir")) return saved;
  const std::optional<Path> folder = saved.path("data_dir");
  for (const char* flag : {"train_data", "validation_data", "image_root", "class_names"}) {
    if (!saved.has(flag)) continue;
    const std::optional<Path> moved =
        folder ? after_move(saved.text(flag), *folder, given.text("data_dir")) : std::nullopt;
    std::error_code ignored;
    if (moved && exists(*moved, ignored)) {
      saved.set(flag, moved->native());
    } else if (flag != std::string_view("class_names") && !given.has("train_data") &&
               (moved || !folder || flag == std::string_view("train_data"))) {
      saved.set(flag, "");
    }
  }
  return saved;
}

bool chooses_scored_data(const Settings& given) {
  return names_data(given) || given.as_pairs().contains("validation_fraction");
}

bool ScoredData::has_new_paths() const {
  return std::ranges::any_of(
      std::array{"data_dir", "train_data", "validation_data"},
      [&](const char* flag) { return names_new_path(written_by_user(given_), saved_, flag); });
}

std::optional<Settings> ScoredData::as_if_moved() const {
  const Settings own = written_by_user(given_);
  const bool names_training =
      names_new_path(own, saved_, "data_dir") || names_new_path(own, saved_, "train_data");
  if (!names_training || saved_selection().empty()) return std::nullopt;
  const Settings places = own.only([](const Flag& flag) {
    return std::ranges::count(kDataLocationFlags, std::string_view(flag.name)) > 0 ||
           is_among(flag.name, {"class_names", "read_timeout_secs"});
  });
  return places.over(without_replaced_data(saved_, places));
}

Settings ScoredData::as_own_data() const {
  constexpr const char* kFraction = "validation_fraction";
  const double held_out = saved_.real(kFraction);
  const double scored = given_.over_saved(saved_).real(kFraction);
  if (scored != held_out) {
    log_warning(
        fmt::format("the run had --validation_fraction={}, so with {} the score may include its "
                    "training images",
                    held_out, scored));
  } else if (held_out > 0 && names_data(written_by_user(given_))) {
    log_info(fmt::format(
        "this is the run's own data, so the score is for the part that --validation_fraction={} "
        "held out",
        held_out));
  }
  return given_;
}

Settings ScoredData::as_other_data() const {
  const Settings own = written_by_user(given_);
  Settings other = given_;
  if (!own.has("data_dir")) other.take_back("data_dir");
  for (const char* flag : kSelectionFlags) {
    if (!own.has(flag)) other.take_back(flag);
  }
  std::vector<std::string> dropped = saved_selection();
  std::erase_if(dropped, [&](const std::string& flag) { return own.has(flag); });
  const std::string trained_on = saved_.text(saved_.has("train_data") ? "train_data" : "data_dir");
  if (own.has("validation_data") && is_same_place(own.text("validation_data"), trained_on)) {
    log_warning(
        "--validation_data names the data that the run trained on, and all of it is scored");
  } else if (!dropped.empty()) {
    log_info(fmt::format("this data differs from the run's, so it is scored without the run's --{}",
                         join(dropped, " and --")));
  }
  return other;
}

std::vector<std::string> ScoredData::saved_selection() const {
  std::vector<std::string> flags;
  for (const char* flag : kSelectionFlags) {
    if (saved_.text(flag) != find_flag(flag)->default_value) flags.emplace_back(flag);
  }
  return flags;
}

}  // namespace trainerd::config
