#include "data/discovery/folder_layout.h"

#include "base/text.h"
#include "data/formats/name_pattern.h"

namespace trainerd::inline data {
namespace {

using Kind = Source::Kind;

constexpr int kMaxLevels = 4;

void append(Sources& sources, const Sources& more) {
  sources.insert(sources.end(), more.begin(), more.end());
}

Split split_called(const Path& folder) {
  return split_from_word(letters_of(folder.filename().native()));
}

bool is_image_folder(const Path& folder) {
  return is_named_like_image_folder(folder.filename().native());
}

class FolderFinder {
 public:
  FolderFinder(Tree& tree, const std::string& label_from)
      : tree_(tree),
        trusts_folders_(label_from == "folder"),
        has_pattern_(is_name_pattern(label_from)) {}

  FolderLayout run(const Path& start) && {
    layout_.base = start;
    try {
      layout_.sources = find_in(start, 0);
    } catch (const BadInput& error) {
      layout_.problem = error.what();
      return std::move(layout_);
    }
    if (layout_.sources.empty() && tree_.has_images(start))
      layout_.sources = {{Kind::class_folder, Split::unnamed, start}};
    if (layout_.sources.empty() && !layout_.flat_folders.empty())
      layout_.problem = no_labels_message(tree_.name_of(layout_.flat_folders.begin()->second));
    std::vector<Path> classes;
    for (const Source& source : layout_.sources) {
      if (source.kind == Kind::class_folder && source.split == layout_.sources[0].split)
        classes.push_back(source.path);
    }
    layout_.has_classes = !has_pattern_ && tree_.count_classes(classes, 2) > 1;
    return std::move(layout_);
  }

 private:
  Sources find_in(const Path& folder, int level) {
    Sources sources = in_split_folders(folder);
    if (!has_split(sources, {Split::training})) {
      Sources rest = sources.empty() ? class_folders_or_shards(folder) : Sources();
      if (rest.empty()) rest = shards_in(folder, Split::unnamed);
      std::erase_if(rest, [&](const Source& source) { return has_split(sources, {source.split}); });
      append(sources, rest);
    } else if (!has_split(sources, {Split::validation, Split::test})) {
      for (const Source& source : shards_in(folder, Split::unnamed)) {
        if (source.split > Split::training && !is_unpacked(source)) sources.push_back(source);
      }
    }
    if (sources.empty()) return find_below(folder, level);
    layout_.base = folder;
    return sources;
  }

  Sources find_below(const Path& folder, int level) {
    const std::vector<Path>& folders = tree_.folders_in(folder);
    if (level == kMaxLevels) return {};
    if (trusts_folders_ && folders.size() > 1 && !has_dataset_below(folders) &&
        tree_.count_classes(folders, 2) > 1) {
      layout_.base = folder;
      return as_classes(folders, Split::unnamed);
    }
    if (std::ssize(folders) > Tree::kMaxTried) return {};
    std::vector<std::pair<Path, Sources>> datasets;
    const bool may_have_masks = std::ranges::any_of(folders, is_image_folder);
    for (const Path& below : folders) {
      if (may_have_masks && is_named_like_mask_folder(below.filename().native())) continue;
      if (Sources dataset = find_in(below, level + 1); !dataset.empty())
        datasets.emplace_back(below, dataset);
    }
    if (datasets.size() <= 1) return datasets.empty() ? Sources() : datasets[0].second;
    layout_.has_several_datasets = true;
    layout_.has_several_readings = true;
    layout_.base = folder;
    const bool may_be_classes = datasets[0].second[0].kind == Kind::class_folder &&
                                datasets[0].second[0].split == Split::unnamed;
    throw BadInput("{} holds {} datasets, such as {} and {}. Set --data_dir to one of them{}",
                   tree_.name_of(folder), datasets.size(), tree_.name_of(datasets[0].first),
                   tree_.name_of(datasets[1].first),
                   may_be_classes ? ". If they are classes instead, give --label_from=folder" : "");
  }

  bool has_dataset_below(const std::vector<Path>& folders) {
    return std::ranges::any_of(folders, [&](const Path& folder) {
      return is_image_folder(folder) || !in_split_folders(folder).empty();
    });
  }

  // A folder named exactly "train" wins over one such as "train_old". Without it, folders whose
  // names differ only in a number are parts of one split.
  Sources in_split_folders(const Path& folder) {
    Sources sources;
    if (has_class_named_like_split(folder)) return sources;
    for (const Split split : {Split::training, Split::validation, Split::test}) {
      if (split == Split::test && has_split(sources, {Split::validation})) break;
      std::vector<Path> named;
      for (const Path& below : tree_.folders_in(folder)) {
        const std::string name = below.filename();
        if (split_from_name(name) != split) continue;
        named.insert(split_from_word(name) == split ? named.begin() : named.end(), below);
      }
      std::string first;
      for (const Path& below : named) {
        const std::string name = below.filename();
        if (!first.empty() && letters_of(name) != letters_of(first)) continue;
        const Sources found = in_split_folder(below, split, 0);
        append(sources, found);
        if (!found.empty()) first = name;
        if (split_from_word(first) == split) break;
      }
    }
    return sources;
  }

  // An example is the class "bullet_train" beside "bus" and "car".
  bool has_class_named_like_split(const Path& folder) {
    std::vector<Path> others;
    const std::vector<Path>& folders = tree_.folders_in(folder);
    for (const Path& below : folders) {
      if (split_called(below) != Split::unnamed) return false;
      if (split_from_name(below.filename().native()) == Split::unnamed) others.push_back(below);
    }
    return others.size() + 1 == folders.size() && tree_.count_classes(others, 0) > 1;
  }

  Sources in_split_folder(const Path& folder, Split split, int level) {
    Sources sources = shards_in(folder, split);
    const std::vector<Path>& folders = tree_.folders_in(folder);
    // A folder such as train_val may hold the two splits, which are no classes.
    const auto is_split = [](const Path& below) { return split_called(below) != Split::unnamed; };
    if (folders.size() > 1 && std::ranges::all_of(folders, is_split))
      return in_split_folders(folder);
    if (has_pattern_ && sources.empty() && tree_.count_classes({folder}, 3) > 0)
      return {{Kind::class_folder, split, folder}};
    const bool has_own_images = tree_.has_images(folder);
    const auto images = std::ranges::find_if(folders, is_image_folder);
    const bool wraps_images = images != folders.end() && !trusts_folders_;
    if ((folders.size() == 1 || wraps_images) && sources.empty() && !has_own_images && level < 2) {
      sources = in_split_folder(wraps_images ? *images : folders[0], split, level + 1);
    }
    if ((sources.empty() || folders.size() > 1) && !wraps_images &&
        tree_.count_classes(folders, 2) > 0) {
      return as_classes(folders, split);
    }
    if (sources.empty() && has_own_images) layout_.flat_folders.emplace(split, folder);
    return sources;
  }

  Sources class_folders_or_shards(const Path& folder) {
    if (Sources sources = splits_inside_classes(folder); !sources.empty()) return sources;
    const std::vector<Path>& folders = tree_.folders_in(folder);
    const Index classes = tree_.count_classes(folders, 0);
    Sources shards = shards_in(folder, Split::unnamed);
    if (has_pattern_ && shards.empty() && (classes > 0 || tree_.has_images(folder)))
      return {{Kind::class_folder, Split::unnamed, folder}};
    // A flat test folder is no class, and the training data may be in another folder beside it.
    const bool has_only_flat_test =
        classes == 1 && !trusts_folders_ && std::ranges::any_of(folders, [&](const Path& below) {
          return split_called(below) > Split::training && tree_.has_images(below);
        });
    if (classes == 0 || has_only_flat_test || (classes == 1 && !shards.empty())) return shards;
    if (!trusts_folders_) refuse_doubtful_classes(folder, classes);
    return as_classes(folders, Split::unnamed);
  }

  // Each class folder has the subfolders "train" and "val" or "test", with images directly in them.
  Sources splits_inside_classes(const Path& parent) {
    const std::vector<Path>& folders = tree_.folders_in(parent);
    const auto is_divided = [&](const Path& folder) {
      return std::ranges::any_of(tree_.folders_in(folder), [&](const Path& below) {
        return split_called(below) == Split::training && tree_.has_images(below) &&
               tree_.folders_in(below).empty();
      });
    };
    const auto is_other = [](const Path& folder) {
      return is_image_folder(folder) || split_called(folder) > Split::training;
    };
    if (folders.size() < 2 || std::ranges::any_of(folders, is_other)) return {};
    Index divided = 0;
    for (const Path& folder : std::span(folders).first(std::min<std::size_t>(folders.size(), 16))) {
      divided += is_divided(folder) ? 1 : 0;
      if (divided == 2 || (divided == 0 && tree_.has_images(folder))) break;
    }
    if (divided < 2) return {};
    Sources sources;
    for (const Path& folder : folders) {
      const std::size_t before = sources.size();
      for (const Path& below : tree_.folders_in(folder)) {
        const Split split = split_called(below);
        if (split != Split::unnamed) sources.push_back({Kind::class_folder, split, below, folder});
      }
      if (sources.size() == before && tree_.count_classes({folder}, 2) > 0) {
        throw BadInput("{} has no train subfolder, as the other classes have. Divide it like them",
                       tree_.name_of(folder));
      }
    }
    return sources;
  }

  void refuse_doubtful_classes(const Path& parent, Index classes) {
    const std::vector<Path>& folders = tree_.folders_in(parent);
    const auto is_called = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::any_of(folders, [&](const Path& folder) {
        return is_among(letters_of(folder.filename().native()), names);
      });
    };
    const bool has_training = std::ranges::any_of(folders, [](const Path& folder) {
      return split_from_name(folder.filename().native()) == Split::training;
    });
    // One class may be named like a split, as "test_tube" is, but not every class.
    const bool are_all_splits =
        folders.size() > 1 && std::ranges::all_of(folders, [](const Path& folder) {
          return split_from_name(folder.filename().native()) != Split::unnamed;
        });
    for (const Path& folder : folders) {
      const bool is_verdict = lower_case(folder.filename().native()) == "valid" && !has_training &&
                              is_called({"invalid", "notvalid", "nonvalid"});
      const bool is_split =
          (split_called(folder) > Split::training && !is_verdict) ||
          (are_all_splits && has_training && split_called(folder) == Split::unnamed);
      if ((is_split || is_image_folder(folder)) && tree_.has_images(folder)) {
        const bool may_be_class = is_split && folders.size() > 1 &&
                                  (!has_training || split_called(folder) == Split::unnamed);
        throw BadInput(
            "{}{}", no_labels_message(tree_.name_of(folder)),
            may_be_class ? ". If the folder is itself a class, give --label_from=folder" : "");
      }
    }
    // One flat folder beside a folder of class folders is more likely a folder of figures.
    for (const Path& folder : classes == 1 ? folders : std::vector<Path>()) {
      if (tree_.has_images(folder) || tree_.count_classes(tree_.folders_in(folder), 1) < 2)
        continue;
      layout_.has_several_readings = true;
      throw BadInput(
          "the classes could be the folders in {0} or those in {1}. For the first reading give "
          "--label_from=folder, and for the second --data_dir={1}",
          tree_.name_of(parent), tree_.name_of(folder));
    }
  }

  static Sources as_classes(const std::vector<Path>& folders, Split split) {
    Sources sources;
    for (const Path& folder : folders) sources.push_back({Kind::class_folder, split, folder});
    return sources;
  }

  // An archive counts as unpacked if a folder of the same split is beside it.
  bool is_unpacked(const Source& shard) {
    return std::ranges::any_of(tree_.folders_in(shard.path.parent_path()), [&](const Path& folder) {
      return split_from_name(folder.filename().native()) == shard.split;
    });
  }

  // Once one file is known to be a shard, all are listed, and the scan rejects those that are not.
  Sources shards_in(const Path& folder, Split split) {
    Sources sources;
    bool has_shard = false;
    for (const std::string& name : tree_.files_in(folder)) {
      if (is_named_like_sidecar(name) || is_named_like_foreign_table(name)) continue;
      if (name.find("tfevents") != std::string::npos || advice_for_file(name) != nullptr) continue;
      const bool has_unzipped_copy =
          name.ends_with(".gz") && !sources.empty() &&
          sources.back().path.filename() == name.substr(0, name.size() - 3);
      if (has_unzipped_copy) continue;
      has_shard = has_shard || is_named_like_shard(name) ||
                  (std::ssize(sources) < Tree::kMaxTried && tree_.is_shard(folder / name));
      sources.push_back(
          {Kind::shard, split != Split::unnamed ? split : split_from_name(name), folder / name});
    }
    return has_shard ? sources : Sources();
  }

  Tree& tree_;
  bool trusts_folders_;
  bool has_pattern_;
  FolderLayout layout_;
};

}  // namespace

FolderLayout find_folder_layout(Tree& tree, const Path& start, const std::string& label_from) {
  return FolderFinder(tree, label_from).run(start);
}

std::string no_labels_message(const std::string& folder) {
  return fmt::format(
      "the images in {} have no labels. Sort them into one folder per class, add a CSV of paths "
      "and labels, or take the labels from the file names with a pattern such as "
      "--label_from='^([a-z]+)'",
      folder);
}

const char* advice_for_file(std::string_view name) {
  const std::string extension = extension_of(name);
  if (is_among(extension, {"zip", "7z", "rar", "xz", "bz2", "zst"})) return "Unpack it first";
  if (name == "data_batch_1") return "Run `trainerd data fetch cifar10` for the binary version";
  if (!is_among(extension, {"parquet", "arrow", "mdb", "rec", "h5", "npz", "npy"})) return nullptr;
  return "Export its images to one folder per class";
}

}  // namespace trainerd::inline data
