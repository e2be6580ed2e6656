#include "data/discovery/open.h"

#include <map>
#include <utility>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "data/discovery/index.h"
#include "data/discovery/read_data.h"
#include "data/discovery/read_place.h"
#include "data/discovery/splits.h"
#include "data/discovery/targets.h"
#include "data/discovery/unused.h"
#include "data/formats/idx.h"

namespace trainerd::inline data {
namespace {

using Use = DataOptions::Use;

// IDX files take priority over any other data in a folder.
std::optional<IdxSet> find_idx_data(const SharedStorage& storage, const DataOptions& options) {
  const Path path = options.layout.train_data.value_or(options.path);
  return await_storage(storage, [storage, path,
                                 is_data_dir = !options.layout.train_data &&
                                               options.layout.validation_data != path] {
    if (is_data_dir && !storage->stat_now(path))
      throw BadInput("the data folder {} does not exist. Check --data_dir", path.string());
    return find_idx_set(*storage, path);
  });
}

Data open_idx(const SharedStorage& storage, const IdxSet& set, const DataOptions& options) {
  const LayoutFlags& flags = options.layout;
  if (flags.image_root ||
      !(flags.label_from + flags.path_column + flags.label_column + flags.split_column +
        flags.group_column)
           .empty() ||
      (flags.validation_data && flags.validation_data != set.path)) {
    throw BadInput(
        "{} holds IDX files, which bring their own labels and splits. Leave out the flags for "
        "tables and --validation_data, or name other data with --train_data",
        set.path.string());
  }
  if (flags.task && !flags.labels_are_classes())
    throw BadInput("{} holds IDX files, whose labels are classes. Leave out --task",
                   set.path.string());
  const bool skips_training =
      options.use == Use::validation && !options.validates_on_training_split();
  Data data = open_idx_data(
      set, {options.classes, options.max_in_memory_bytes, skips_training, options.index_folder});
  const auto account_for = [&](const char* split, const SharedDataset& images, const auto& files) {
    if (images && files)
      data.account.readings.push_back({split, images->size(), files->images, files->labels});
  };
  account_for("training", data.training, set.training);
  account_for("validation", data.validation, set.validation);
  if (flags.class_names) {
    const ClassList list = read_class_names(*flags.class_names);
    if (std::ssize(list.names) != data.classes.size()) {
      throw BadInput("{} lists {}, but the data has {} classes", list.path,
                     count_of(std::ssize(list.names), "name"), data.classes.size());
    }
    data.classes.names = list.names;
    data.account.class_names_from = list.path;
  }
  data.account.unused = await_storage(
      storage, [storage, path = set.path] { return unused_beside_idx(storage, path); });
  return data;
}

// A folder may hold hundreds of unused things, and `data check` lists them all.
void warn_of_unused(const Account& account) {
  constexpr Index kMaxWarnings = 12;
  const Index count = std::ssize(account.unused);
  for (Index i = 0; i < std::min(count, kMaxWarnings); ++i)
    log_warning(printable(account.unused[i].message));
  if (count <= kMaxWarnings) return;
  log_warning(fmt::format("{} more are ignored. `trainerd data check` lists them all",
                          count - kMaxWarnings));
}

// This probes a few evenly spaced images, because reading all of them would take too long.
void probe_shapes(Data& data, Use use) {
  constexpr Index kProbes = 32;
  constexpr Index kMaxSide = 128;
  const SharedDataset dataset = data.training ? data.training : data.validation;
  const Index count = std::min(kProbes, dataset->size());
  ThreadPool pool(kProbes / 2);
  std::vector<std::future<ImageShape>> probes;
  probes.reserve(count);
  for (Index i = 0; i < count; ++i) {
    probes.push_back(pool.start([dataset, index = i * dataset->size() / count] {
      const StoredImage image = dataset->read(std::span(&index, 1))[0];
      try {
        return upright_shape(*open_image(image));
      } catch (const BadRecord& error) {
        throw BadRecord("{} {}", dataset->name_of(index), error.what());
      }
    }));
  }
  std::map<std::pair<Index, Index>, Index> sizes;
  Index channels = 0;
  std::vector<double> ratios;
  std::string first_error;
  for (std::future<ImageShape>& probe : probes) {
    try {
      const ImageShape shape = dataset->storage()->await(probe);
      ++sizes[{shape.height, shape.width}];
      channels = std::max(channels, shape.channels);
      ratios.push_back(static_cast<double>(shape.width) / static_cast<double>(shape.height));
    } catch (const BadRecord& bad) {
      if (first_error.empty()) first_error = bad.what();
    }
  }
  const Index valid = std::ssize(ratios);
  if (valid == 0 && use != Use::inspection)
    throw BadInput("probed {}, and none is readable: {}", count_of(count, "image"), first_error);
  for (const auto& [size, matches] : sizes) {
    if (4 * matches > 3 * valid && std::max(size.first, size.second) <= kMaxSide) {
      data.common_shape = ImageShape{channels, size.first, size.second};
    }
  }
  std::ranges::sort(ratios);
  if (valid > 0) data.typical_aspect_ratio = ratios[valid / 2];
}

// The fingerprint covers everything that the sample order depends on.
std::string fingerprint_of(const Dataset& dataset, const TargetTable* targets) {
  const Index block_bytes = dataset.block_bytes();
  std::uint32_t checksum = crc32c(std::as_bytes(std::span(&block_bytes, 1)));
  constexpr std::size_t kWordsPerCall = 4096;
  std::vector<std::uint32_t> words;
  for (Index i = 0, size = dataset.size(); i < size; ++i) {
    words.push_back(dataset.identity(i));
    words.push_back(targets == nullptr ? dataset.label(i)
                                       : crc32c(bytes_of(targets->row(dataset.label(i)))));
    if (words.size() < kWordsPerCall && i + 1 < size) continue;
    checksum = crc32c(bytes_of(words), checksum);
    words.clear();
  }
  return fmt::format("{} images with checksum {:08x}", dataset.size(), checksum);
}

// A fifth is usual. Beyond a few thousand images, a score gains little from more.
double fraction_to_hold_out(Index images) {
  constexpr Index kAmpleImages = 5000;
  return static_cast<double>(std::clamp<Index>(100 * kAmpleImages / images, 1, 20)) / 100;
}

// This returns the flag that made a validation split from the training split, or "".
std::string divide_training(Data& data, const DataOptions& options) {
  std::string flag;
  if (options.validation_fraction > 0) {
    if (!hold_out(data, options.validation_fraction)) {
      throw BadInput(
          "--validation_fraction={} holds out none of the {} samples. {}",
          options.validation_fraction, data.training->size(),
          data.group_names.empty() ? "Use a larger fraction" : "They are all in one group");
    }
    data.held_out_fraction = options.validation_fraction;
  } else if (options.holds_out_if_needed && !data.validation && options.folds == 0) {
    const double fraction = fraction_to_hold_out(data.training->size());
    if (hold_out(data, fraction)) data.held_out_fraction = fraction;
  }
  if (data.held_out_fraction > 0) flag = "--validation_fraction";
  if (options.folds == 0) return flag;
  for (const std::string& warning : check_folds(data, options.folds)) {
    if (options.use != Use::validation) log_warning(warning);
  }
  if (options.fold == 0) return flag;
  hold_out_fold(data, options.folds, options.fold - 1);
  return fmt::format("--fold={}", options.fold);
}

// A trained model's task applies to the data that it is given.
DataOptions with_known_task(DataOptions options) {
  if (!options.known_classes) return options;
  const ClassMap& known = *options.known_classes;
  LayoutFlags& flags = options.layout;
  if (flags.task.value_or(known.task.kind) != known.task.kind) {
    throw BadInput(
        "the model was trained with --task={}, so it cannot take --task={}. To start a "
        "new run from it, give it as --init_weights, with another --train_dir",
        name_of(known.task.kind), name_of(*flags.task));
  }
  if (!known.task.is_classification()) flags.task = known.task.kind;
  return options;
}

void arrange_splits(Data& data, const DataOptions& options) {
  std::vector<Account::Reading>& readings = data.account.readings;
  if (!data.training && options.use == Use::training) {
    log_warning("the data has no training split, so its validation split is used for training");
    data.training = std::exchange(data.validation, nullptr);
    readings.front().split = "training";
  }
  const std::string held_out_by = data.training ? divide_training(data, options) : "";
  require_groups_apart(data);
  if (data.classes.task.kind == TaskKind::regression && data.classes.task.means.empty())
    standardize_targets(data);
  if (!held_out_by.empty()) {
    readings.resize(1);
    readings[0].images = data.training->size();
    readings.push_back({"validation", data.validation->size(), "those, held out by " + held_out_by,
                        "the same source"});
    if (options.use == Use::validation) {
      readings[1].images_from = readings[0].images_from + ", held out by " + held_out_by;
      readings[1].labels_from = readings[0].labels_from;
    }
  }
  if (options.use != Use::validation) return;
  if (!data.validation) log_warning("the data has no validation split, so all of it is evaluated");
  if (!data.validation) data.validation = data.training;
  data.training = nullptr;
  readings = {readings.back()};
  readings[0].split = "validation";
}

}  // namespace

Data open_data(const DataOptions& given, const Peers& peers) {
  DataOptions options;
  peers.with_shared_errors([&] { options = with_known_task(given); });
  const auto storage = std::make_shared<const Storage>(options.storage);
  std::optional<IdxSet> idx;
  Data data;
  peers.with_shared_errors([&] {
    idx = find_idx_data(storage, options);
    if (!idx) return;
    data = open_idx(storage, *idx, options);
    arrange_splits(data, options);
  });
  const std::vector<std::string> kinds = peers.all_gather(idx ? "IDX" : "other");
  peers.with_shared_errors([&] {
    if (kinds[peers.rank] == kinds[0]) return;
    throw BadInput(
        "all ranks must have the same data, but {} has different files here than on rank 0",
        options.path.string());
  });
  if (idx) {
    warn_of_unused(data.account);
    return data;
  }

  Reading reading = read_data(storage, options, peers);
  peers.with_shared_errors([&] {
    data = assemble(storage, std::move(reading), options);
    warn_of_unused(data.account);
    arrange_splits(data, options);
    data.fingerprint = fingerprint_of(data.main(), data.targets.get());
    if (data.validation)
      data.validation_fingerprint = fingerprint_of(*data.validation, data.targets.get());
    probe_shapes(data, options.use);
  });
  return data;
}

}  // namespace trainerd::inline data
