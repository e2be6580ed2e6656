#include "data/layout.h"

#include <map>

#include "base/json.h"
#include "base/text.h"
#include "data/formats/folder.h"
#include "data/formats/shard.h"
#include "data/formats/table.h"

namespace trainerd {
namespace {

using Kind = Source::Kind;
using Sources = std::vector<Source>;

constexpr int kMostLevels = 4;
constexpr Index kMostTried = 16;  // Of the folders, tables or unknown files in one folder.
constexpr Index kMostListBytes = 64 << 20;

void append(Sources& sources, const Sources& more) {
  sources.insert(sources.end(), more.begin(), more.end());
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
  Search(const Storage& storage, Layout& layout) : storage_(storage), layout_(layout) {}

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
    if (is_shard(file)) {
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

  bool has_images(const Path& folder) {
    Index tried = 0;
    for (const FolderEntry& entry : entries(folder)) {
      if (entry.is_folder || is_named_like_side_file(entry.name)) continue;
      if (!is_named_like_image(entry.name) && ++tried > kMostTried) continue;
      if (is_image_file(storage_, layout_.root / folder, entry)) return true;
    }
    return false;
  }

  std::string advice() const {
    for (const auto& [folder, entries] : listings_) {
      for (const FolderEntry& entry : entries) {
        const char* advice = entry.is_folder ? nullptr : advice_for(entry.name);
        if (advice == nullptr) continue;
        return fmt::format("{} is not read. {}", (folder / entry.name).string(), advice);
      }
    }
    return "";
  }

 private:
  const std::vector<FolderEntry>& entries(const Path& folder) {
    const auto found = listings_.find(folder);
    if (found != listings_.end()) return found->second;
    return listings_[folder] = storage_.list(layout_.root / folder);
  }

  std::vector<Path> folders_in(const Path& folder) {
    std::vector<Path> folders;
    for (const FolderEntry& entry : entries(folder)) {
      if (entry.is_folder) folders.push_back(folder / entry.name);
    }
    return folders;
  }

  Sources set_below(const Path& folder, int level) {
    const std::vector<Path> folders = folders_in(folder);
    if (level == kMostLevels || std::ssize(folders) > kMostTried) return {};
    std::vector<std::pair<Path, Sources>> sets;
    for (const Path& below : folders) {
      if (Sources set = set_in(below, level + 1); !set.empty()) sets.emplace_back(below, set);
    }
    if (sets.size() <= 1) return sets.empty() ? Sources() : sets[0].second;
    throw BadInput("{} holds {} data sets. Give --data_dir the one you want, like {} or {}",
                   absolute_path(layout_.root / folder).string(), sets.size(),
                   (layout_.root / sets[0].first).string(),
                   (layout_.root / sets[1].first).string());
  }

  // A folder that is called just "train" goes before one such as "train_old".
  Sources in_split_folders(const Path& folder) {
    Sources sources;
    for (const Split split : {Split::training, Split::validation, Split::test}) {
      if (split == Split::test && has_split(sources, {Split::validation})) break;
      std::vector<Path> named;
      for (const Path& below : folders_in(folder)) {
        const std::string name = below.filename();
        if (split_in(name) != split) continue;
        named.insert(split_called(name) == split ? named.begin() : named.end(), below);
      }
      for (const Path& below : named) {
        const Sources found = in_split_folder(below, split, 0);
        append(sources, found);
        if (!found.empty()) break;
      }
    }
    return sources;
  }

  Sources in_split_folder(const Path& folder, Split split, int level) {
    Sources sources = shards_in(folder, split);
    const std::vector<Path> folders = folders_in(folder);
    const bool has_own_images = has_images(folder);
    if (folders.size() == 1 && sources.empty() && !has_own_images && level < 2) {
      sources = in_split_folder(folders[0], split, level + 1);
    }
    const bool wraps_images = folders.size() == 1 && folders[0].filename() == "images";
    if ((sources.empty() || folders.size() > 1) && !wraps_images && count_classes(folders, 2) > 0) {
      return as_classes(folder, folders, split);
    }
    if (sources.empty() && has_own_images) return table_for(folder, split);
    if (!sources.empty() && layout_.class_names.empty()) read_class_names(folder);
    return sources;
  }

  Sources class_folders_or_shards(const Path& folder) {
    const std::vector<Path> folders = folders_in(folder);
    const Index classes = count_classes(folders, 0);
    Sources shards = shards_in(folder, Split::unnamed);
    if (classes > 1 || (classes == 1 && shards.empty())) {
      return as_classes(folder, folders, Split::unnamed);
    }
    return shards;
  }

  // Up to 2: those with images at most `levels` further down, or in a folder called "images".
  Index count_classes(const std::vector<Path>& folders, int levels) {
    Index classes = 0;
    Index tried = 0;
    for (const Path& folder : folders) {
      if (classes == 2 || tried == kMostTried) break;
      tried += entries(folder).empty() ? 0 : 1;
      std::vector<Path> below = folders_in(folder);
      if (levels == 0 && (below.size() > 1 || folders.size() == 1)) below.clear();
      if (levels == 0) std::erase_if(below, [](const Path& p) { return p.filename() != "images"; });
      classes += has_images(folder) || count_classes(below, std::max(levels - 1, 0)) > 0 ? 1 : 0;
    }
    return classes;
  }

  Sources as_classes(const Path& parent, const std::vector<Path>& folders, Split split) {
    Sources sources;
    for (const Path& folder : folders) {
      const Split called = split_called(folder.filename().native());
      if (split == Split::unnamed && called > Split::training) {
        throw BadInput(
            "the images in {} have no labels. Sort them into a folder for each class, or add a CSV "
            "of paths and labels",
            (layout_.root / folder).string());
      }
      sources.push_back({Kind::class_folder, split, folder});
    }
    if (has_images(parent)) {
      layout_.notices.push_back(
          fmt::format("the images directly in {} are in no class's folder, and are left out",
                      absolute_path(layout_.root / parent).string()));
    }
    return sources;
  }

  bool is_shard(const Path& file) {
    constexpr Index kReadBytes = 1 << 17;
    const Path path = layout_.root / file;
    const Index size = storage_.stamp(path).value_or(Stamp()).size;
    Stream stream({size, [&](Range bytes) { return storage_.read(path, bytes); }},
                  Stream::Packing::by_content, 0, kReadBytes);
    return shard_format(stream, file.filename().native()) != Scan::Format::none;
  }

  // An archive that lies beside the folder that came out of it.
  bool is_unpacked(const Source& source) {
    const std::vector<Path> folders = folders_in(source.path.parent_path());
    return source.kind == Kind::shard &&
           std::any_of(folders.begin(), folders.end(), [&](const Path& folder) {
             return split_in(folder.filename().native()) == source.split;
           });
  }

  // Once one is known to be a shard, the scan tells which of the others are.
  Sources shards_in(const Path& folder, Split split) {
    Sources sources;
    bool has_shard = false;
    for (const FolderEntry& entry : entries(folder)) {
      const std::string& name = entry.name;
      if (entry.is_folder || is_named_like_image(name) || is_named_like_side_file(name)) continue;
      if (name.find("tfevents") != std::string::npos || advice_for(name) != nullptr) continue;
      const bool has_plain_twin = name.ends_with(".gz") && !sources.empty() &&
                                  sources.back().path.filename() == name.substr(0, name.size() - 3);
      if (has_plain_twin) continue;
      has_shard = has_shard || is_named_like_shard(name) ||
                  (std::ssize(sources) < kMostTried && is_shard(folder / name));
      sources.push_back(
          {Kind::shard, split != Split::unnamed ? split : split_in(name), folder / name});
    }
    return has_shard ? sources : Sources();
  }

  // The best names first.
  std::vector<Path> table_files(const Path& folder) {
    std::vector<Path> files;
    for (const FolderEntry& entry : entries(folder)) {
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
    files.resize(std::min(std::ssize(files), kMostTried));
    return files;
  }

  // One for each split.
  Sources tables_in(const Path& folder, bool only_to_validate = false) {
    Sources sources;
    for (const Path& file : table_files(folder)) {
      const Split split = split_in(file.filename().native());
      if (only_to_validate && split <= Split::training) continue;
      if (!leads_to_images(storage_, {layout_.root, file, std::nullopt})) continue;
      if (has_split(sources, {split, split == Split::unnamed ? Split::training : split})) {
        layout_.notices.push_back(fmt::format("{} is left out. To use it, give it as --data_dir",
                                              (layout_.root / file).string()));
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
        if (is_meant && leads_to_images(storage_, {layout_.root, file, images})) {
          return {{Kind::table, split, file, images}};
        }
      }
      if (folder.empty()) return {};
    }
  }

  void read_class_names(const Path& folder) {
    for (const FolderEntry& entry : entries(folder)) {
      const bool is_info = entry.name == "_info.json";
      if (!is_info && !is_class_list(entry.name)) continue;
      const std::string text =
          storage_.read_start(layout_.root / folder / entry.name, kMostListBytes).value_or("");
      layout_.class_names = is_info ? json_strings_in(text, "class_names") : class_list(text);
      if (!layout_.class_names.empty()) return;
    }
  }

  const Storage& storage_;
  Layout& layout_;
  std::map<Path, std::vector<FolderEntry>> listings_;
};

}  // namespace

std::string Source::key() const {
  return fmt::format("{} {} {}", static_cast<int>(kind), path.string(),
                     images ? "of " + images->string() : "");
}

Layout find_layout(const Storage& storage, const Path& place) {
  const bool is_folder = storage.stamp(place).value_or(Stamp()).is_folder;
  Layout layout{is_folder ? place : place.parent_path(), place.filename()};
  Search search(storage, layout);
  layout.sources = is_folder ? search.set_in("", 0) : search.set_of_file(place.filename());
  if (layout.sources.empty() && is_folder && search.has_images("")) {
    layout.sources = {{Kind::class_folder, Split::unnamed, ""}};
  }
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
