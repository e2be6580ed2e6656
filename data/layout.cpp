#include "data/layout.h"

#include "base/json.h"
#include "base/text.h"
#include "data/formats/shard.h"
#include "data/formats/table.h"
#include "data/omissions.h"

namespace trainerd {
namespace {

using Kind = Source::Kind;
using Sources = std::vector<Source>;

constexpr int kMostLevels = 4;

template <class Item>
void append(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

bool has_split(const Sources& sources, std::initializer_list<Split> splits) {
  return std::any_of(sources.begin(), sources.end(), [&](const Source& source) {
    return std::find(splits.begin(), splits.end(), source.split) != splits.end();
  });
}

// What to do with a format that is not read.
const char* advice_for(std::string_view name) {
  const std::string extension = extension_of(name);
  if (is_among(extension, {"zip", "7z", "rar", "xz", "bz2", "zst"})) return "Unpack it first";
  if (name == "data_batch_1") return "`trainerd data fetch cifar10` gets CIFAR's binary version";
  if (!is_among(extension, {"parquet", "arrow", "mdb", "rec", "h5", "npz", "npy"})) return nullptr;
  return "Export its images to a folder for each class";
}

// Paths are from the root.
class Search {
 public:
  Search(const Storage& storage, Layout& layout, Tree& tree)
      : storage_(storage), layout_(layout), tree_(tree) {}

  Sources set_in(const Path& folder, int level) {
    Sources sources = in_split_folders(folder);
    if (!has_split(sources, {Split::training})) {
      Sources rest = tables_in(folder);
      if (rest.empty() && sources.empty()) rest = class_folders_or_shards(folder);
      if (rest.empty()) rest = shards_in(folder, Split::unnamed);
      std::erase_if(rest, [&](const Source& source) { return has_split(sources, {source.split}); });
      append(sources, rest);
    } else if (!has_split(sources, {Split::validation, Split::test})) {
      for (const Sources& more : {tables_in(folder), shards_in(folder, Split::unnamed)}) {
        for (const Source& source : more) {
          if (source.split > Split::training && !is_unpacked(source)) sources.push_back(source);
        }
      }
    }
    if (sources.empty()) return set_below(folder, level);
    if (layout_.class_names.empty()) read_class_names(folder);
    return sources;
  }

  Sources set_of_file(const Path& file) {
    const Split split = split_in(file.native());
    if (tree_.is_shard(file)) {
      read_class_names("");
      return {{Kind::shard, split, file}};
    }
    if (!is_named_like_table(file.native())) return {};
    Sources sources{{Kind::table, split == Split::training ? Split::unnamed : split, file}};
    for (const Source& other : split <= Split::training ? tables_in("", true) : Sources()) {
      sources.push_back(other);
    }
    return sources;
  }

  std::string advice() const {
    for (const auto& [folder, entries] : tree_.listed_so_far()) {
      for (const FolderEntry& entry : entries) {
        const char* advice = entry.is_folder ? nullptr : advice_for(entry.name);
        if (advice == nullptr) continue;
        return fmt::format("{} is not read. {}", (folder / entry.name).string(), advice);
      }
    }
    return "";
  }

 private:
  Sources set_below(const Path& folder, int level) {
    const std::vector<Path> folders = tree_.folders_in(folder);
    if (level == kMostLevels || std::ssize(folders) > Tree::kMostTried) return {};
    std::vector<std::pair<Path, Sources>> sets;
    for (const Path& below : folders) {
      if (Sources set = set_in(below, level + 1); !set.empty()) sets.emplace_back(below, set);
    }
    if (sets.size() <= 1) return sets.empty() ? Sources() : sets[0].second;
    throw BadInput("{} holds {} data sets. Give --data_dir the one you want, like {} or {}",
                   tree_.name_of(folder), sets.size(), tree_.name_of(sets[0].first),
                   tree_.name_of(sets[1].first));
  }

  // A folder that is called just "train" goes before one such as "train_old". Without it, those
  // that differ only in a number are parts of one split.
  Sources in_split_folders(const Path& folder) {
    Sources sources;
    if (holds_classes_that_sound_like_splits(folder)) return sources;
    for (const Split split : {Split::training, Split::validation, Split::test}) {
      if (split == Split::test && has_split(sources, {Split::validation})) break;
      std::vector<Path> named;
      for (const Path& below : tree_.folders_in(folder)) {
        const std::string name = below.filename();
        if (split_in(name) != split) continue;
        named.insert(split_called(name) == split ? named.begin() : named.end(), below);
      }
      std::string first;
      for (const Path& below : named) {
        const std::string name = below.filename();
        if (!first.empty() && letters_of(name) != letters_of(first)) continue;
        const Sources found = in_split_folder(below, split, 0);
        append(sources, found);
        if (!found.empty()) first = name;
        if (split_called(first) == split) break;
      }
    }
    return sources;
  }

  // Such as "bullet_train" beside "bus" and "car".
  bool holds_classes_that_sound_like_splits(const Path& folder) {
    std::vector<Path> others;
    const std::vector<Path> folders = tree_.folders_in(folder);
    for (const Path& below : folders) {
      const std::string name = below.filename();
      if (split_called(letters_of(name)) != Split::unnamed) return false;
      if (split_in(name) == Split::unnamed) others.push_back(below);
    }
    return others.size() + 1 == folders.size() && tree_.count_classes(others, 0) > 1;
  }

  Sources in_split_folder(const Path& folder, Split split, int level) {
    Sources sources = shards_in(folder, split);
    const std::vector<Path> folders = tree_.folders_in(folder);
    const bool has_own_images = tree_.has_images(folder);
    if (folders.size() == 1 && sources.empty() && !has_own_images && level < 2) {
      sources = in_split_folder(folders[0], split, level + 1);
    }
    const bool wraps_images = folders.size() == 1 && folders[0].filename() == "images";
    if ((sources.empty() || folders.size() > 1) && !wraps_images &&
        tree_.count_classes(folders, 2) > 0) {
      return as_classes(folder, folders, split);
    }
    if (sources.empty() && has_own_images) return table_for(folder, split);
    if (!sources.empty() && layout_.class_names.empty()) read_class_names(folder);
    return sources;
  }

  Sources class_folders_or_shards(const Path& folder) {
    const std::vector<Path> folders = tree_.folders_in(folder);
    const Index classes = tree_.count_classes(folders, 0);
    Sources shards = shards_in(folder, Split::unnamed);
    if (classes > 1 || (classes == 1 && shards.empty())) {
      return as_classes(folder, folders, Split::unnamed);
    }
    return shards;
  }

  Sources as_classes(const Path& parent, const std::vector<Path>& folders, Split split) {
    Sources sources;
    for (const Path& folder : folders) {
      const Split called = split_called(letters_of(folder.filename().native()));
      if (split == Split::unnamed && called > Split::training) {
        throw BadInput(
            "the images in {} have no labels. Sort them into a folder for each class, or add a CSV "
            "of paths and labels",
            tree_.name_of(folder));
      }
      sources.push_back({Kind::class_folder, split, folder});
    }
    if (tree_.has_images(parent)) {
      layout_.notices.push_back(
          fmt::format("the images directly in {} are in no class's folder, and are left out",
                      tree_.name_of(parent)));
    }
    return sources;
  }

  // An archive that lies beside the folder that came out of it.
  bool is_unpacked(const Source& source) {
    const std::vector<Path> folders = tree_.folders_in(source.path.parent_path());
    return source.kind == Kind::shard &&
           std::any_of(folders.begin(), folders.end(), [&](const Path& folder) {
             return split_in(folder.filename().native()) == source.split;
           });
  }

  // Once one is known to be a shard, the scan tells which of the others are.
  Sources shards_in(const Path& folder, Split split) {
    Sources sources;
    bool has_shard = false;
    for (const FolderEntry& entry : tree_.entries(folder)) {
      const std::string& name = entry.name;
      if (entry.is_folder || is_named_like_image(name) || is_named_like_side_file(name)) continue;
      if (name.find("tfevents") != std::string::npos || advice_for(name) != nullptr) continue;
      const bool has_plain_twin = name.ends_with(".gz") && !sources.empty() &&
                                  sources.back().path.filename() == name.substr(0, name.size() - 3);
      if (has_plain_twin) continue;
      has_shard = has_shard || is_named_like_shard(name) ||
                  (std::ssize(sources) < Tree::kMostTried && tree_.is_shard(folder / name));
      sources.push_back(
          {Kind::shard, split != Split::unnamed ? split : split_in(name), folder / name});
    }
    return has_shard ? sources : Sources();
  }

  // The best names first.
  std::vector<Path> table_files(const Path& folder) {
    std::vector<Path> files;
    for (const FolderEntry& entry : tree_.entries(folder)) {
      const std::string name = lower_case(entry.name);
      if (entry.is_folder || !is_named_like_table(name) || is_class_list(name)) continue;
      if (name.find("submission") == std::string::npos) files.push_back(folder / entry.name);
    }
    const auto rank = [](const Path& file) {
      const std::string stem = file.stem();
      return std::tuple(stem.ends_with("ground_truth"), split_called(stem) == Split::unnamed,
                        split_in(stem) == Split::unnamed, lower_case(stem) != "labels");
    };
    std::stable_sort(files.begin(), files.end(),
                     [&](const Path& a, const Path& b) { return rank(a) < rank(b); });
    files.resize(std::min(std::ssize(files), Tree::kMostTried));
    return files;
  }

  bool has_class_folders(const Path& folder) {
    const auto are_in = [&](const Path& parent) {
      return tree_.count_classes(tree_.folders_in(parent), 0) > 1;
    };
    std::vector<Path> folders = tree_.folders_in(folder);
    folders.resize(std::min(std::ssize(folders), Tree::kMostTried));
    return are_in(folder) || std::any_of(folders.begin(), folders.end(), are_in);
  }

  // One for each split. A table that may be of anything, such as credits, yields to class folders.
  Sources tables_in(const Path& folder, bool only_to_validate = false) {
    Sources sources;
    for (const Path& file : table_files(folder)) {
      const Split split = split_in(file.filename().native());
      if (only_to_validate && split <= Split::training) continue;
      const Table::Fit fit = fit_of(storage_, {layout_.root, file, std::nullopt});
      if (fit == Table::Fit::none) continue;
      const bool is_meant = fit == Table::Fit::labels || split != Split::unnamed ||
                            lower_case(file.stem().native()).find("label") != std::string::npos;
      if (has_split(sources, {split, split == Split::unnamed ? Split::training : split}) ||
          (!is_meant && has_class_folders(folder))) {
        layout_.notices.push_back(
            fmt::format("{} is left out. To use it, give it as --data_dir", tree_.name_of(file)));
      } else {
        sources.push_back({Kind::table, split, file});
      }
    }
    return sources;
  }

  // For a flat folder of a split's images: in it, or above it under the split's name.
  Sources table_for(const Path& images, Split split) {
    for (Path folder = images;; folder = folder.parent_path()) {
      const bool is_inside = folder == images || split_in(folder.filename().native()) == split;
      for (const Path& file : table_files(folder)) {
        const std::string name = lower_case(file.filename().native());
        const bool is_meant =
            split_in(name) == split ||
            (is_inside && (name.find("label") != std::string::npos || extension_of(name) != "txt"));
        if (is_meant && fit_of(storage_, {layout_.root, file, images}) != Table::Fit::none) {
          return {{Kind::table, split, file, images}};
        }
      }
      if (folder.empty()) return {};
    }
  }

  void read_class_names(const Path& folder) {
    for (const FolderEntry& entry : tree_.entries(folder)) {
      const bool is_info = entry.name == "_info.json";
      if (!is_info && !is_class_list(entry.name)) continue;
      const std::string text = tree_.text_of(folder / entry.name);
      layout_.class_names = is_info ? json_strings_in(text, "class_names") : class_list(text);
      if (!layout_.class_names.empty()) return;
    }
  }

  const Storage& storage_;
  Layout& layout_;
  Tree& tree_;
};

}  // namespace

std::string Source::key() const {
  return fmt::format("{} {} {}", static_cast<int>(kind), path.string(),
                     images ? "of " + images->string() : "");
}

Layout find_layout(const Storage& storage, const Path& place) {
  const bool is_folder = storage.stamp(place).value_or(Stamp()).is_folder;
  Layout layout{is_folder ? place : place.parent_path(), place.filename()};
  Tree tree(storage, layout.root);
  Search search(storage, layout, tree);
  layout.sources = is_folder ? search.set_in("", 0) : search.set_of_file(place.filename());
  if (layout.sources.empty() && is_folder && tree.has_images("")) {
    layout.sources = {{Kind::class_folder, Split::unnamed, ""}};
  }
  if (is_folder) append(layout.notices, omissions(tree, layout.sources));
  if (!layout.sources.empty()) return layout;
  const char* own_advice = is_folder ? nullptr : advice_for(layout.name);
  const std::string advice = own_advice != nullptr ? own_advice : is_folder ? search.advice() : "";
  throw BadInput("{} holds no data that trainerd reads. {}", place.string(),
                 !advice.empty() ? advice
                                 : "It reads a folder of images for each class, TFRecord or "
                                   "WebDataset shards, a CSV of paths and labels, CIFAR's binary "
                                   "batches, and IDX files like train-images-idx3-ubyte");
}

}  // namespace trainerd
