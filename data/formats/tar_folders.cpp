#include "data/formats/tar_folders.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

// A TarPlace is a path that is cut at the first folder that names a split.
struct TarPlace {
  Folders above;
  Split split = Split::unnamed;
  Folders below{};

  static TarPlace of(Folders folders) {
    std::erase(folders, "images");
    for (auto folder = folders.begin(); folder != folders.end(); ++folder) {
      const Split split = split_from_word(*folder);
      if (split == Split::unnamed) continue;
      return {{folders.begin(), folder}, split, {folder + 1, folders.end()}};
    }
    return {folders};
  }
};

// A class may well be called "train", but hardly "val" or "test". So "train" is a split within a
// class only if some folder of images has one of the other names.
bool has_splits_within_classes(const std::set<Folders>& all) {
  std::map<Split, const Folders*> first_with_subfolders;
  bool has_other_split = false;
  bool has_training = false;
  std::set<Folders> parents;
  for (const Folders& folders : all) {
    const TarPlace place = TarPlace::of(folders);
    if (place.split == Split::unnamed) continue;
    if (place.below.empty()) {
      (place.split == Split::training ? has_training : has_other_split) = true;
      parents.insert(place.above);
      continue;
    }
    const Folders& first = *first_with_subfolders.try_emplace(place.split, &folders).first->second;
    if (TarPlace::of(first).above == place.above) continue;
    throw BadInput(
        "it has both {} and {}, so the classes may be the folders above the splits or those below "
        "them. Unpack it, and keep only one of these levels",
        printable(join(first, "/")), printable(join(folders, "/")));
  }
  return first_with_subfolders.empty() && has_other_split && (has_training || parents.size() > 1);
}

// The class folders are at the first depth where the paths differ.
std::optional<std::size_t> depth_of_classes(const std::vector<const Folders*>& paths) {
  for (std::size_t depth = 0;; ++depth) {
    std::set<std::string_view> names;
    for (const Folders* path : paths) {
      if (depth < path->size()) names.insert((*path)[depth]);
    }
    if (names.size() != 1) return names.empty() ? std::nullopt : std::optional(depth);
  }
}

}  // namespace

bool could_be_class(std::string_view stem) {
  const std::size_t digits = stem.size() - (stem.find_last_not_of("0123456789") + 1);
  if (digits == stem.size()) return digits < 5;
  if (digits >= 4 && stem[stem.size() - digits - 1] == '-') return false;
  const std::string letters = letters_of(stem);
  const bool is_numbered_part =
      letters.ends_with("shard") ||
      is_among(letters, {"part", "chunk", "batch", "data", "dataset", "images", "archive"});
  if (digits > 0 && is_numbered_part) return false;
  return split_from_name(stem) == Split::unnamed || lower_case(stem) == "train";
}

bool is_folder_of_masks(const Folders& folders, const std::set<Folders>& all) {
  Folders sibling;
  for (const std::string& folder : folders) {
    if (is_among(lower_case(folder), {"mask", "masks", "labels", "annotations", "segmentations"})) {
      sibling.emplace_back("images");
      const auto found = all.lower_bound(sibling);
      return found != all.end() && found->size() >= sibling.size() &&
             std::equal(sibling.begin(), sibling.end(), found->begin());
    }
    sibling.push_back(folder);
  }
  return false;
}

std::map<Folders, Label> labels_of_folders(const std::set<Folders>& all, std::string_view stem,
                                           bool may_be_one_class) {
  const bool are_splits_within = has_splits_within_classes(all);
  std::map<Folders, Label> labels;
  std::map<Folders, Folders> class_paths;  // Each value is the part of a path that has its class.
  std::map<Split, std::vector<const Folders*>> paths_of_group;
  const auto group_of = [&](Split split) { return are_splits_within ? Split::unnamed : split; };
  for (const Folders& folders : all) {
    TarPlace place = TarPlace::of(folders);
    Folders& path = class_paths[folders];
    if (are_splits_within || place.split == Split::unnamed) {
      path = place.above;
    } else if (place.split == Split::training && place.below.empty()) {
      place.split = Split::unnamed;  // This folder is a class.
      path = folders;
      std::erase(path, "images");
    } else {
      path = place.below;
    }
    labels[folders].split = place.split;
    paths_of_group[group_of(place.split)].push_back(&path);
  }

  std::map<Split, std::optional<std::size_t>> depths;
  for (const auto& [group, paths] : paths_of_group) depths[group] = depth_of_classes(paths);
  const bool has_one_path =
      paths_of_group.size() == 1 && std::ranges::all_of(class_paths, [&](const auto& entry) {
        return entry.second == class_paths.begin()->second;
      });
  for (auto& [folders, label] : labels) {
    const Folders& path = class_paths[folders];
    const std::size_t depth = depths[group_of(label.split)].value_or(path.size() - 1);
    const bool is_whole_tar = has_one_path && group_of(label.split) == Split::unnamed;
    if (is_whole_tar && !may_be_one_class) continue;
    if (depth < path.size()) label.name = as_utf8(path[depth]);
    if (is_whole_tar && path.empty()) label.name = as_utf8(std::string(stem));
  }
  return labels;
}

}  // namespace trainerd::inline data
