#include <algorithm>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/idx.h"
#include "data/formats/names.h"

namespace trainerd::inline data {
namespace {

constexpr int kMaxSearchLevels = 4;  // This depth reaches data/FashionMNIST/raw/NAME/NAME.
constexpr Index kMaxEntries = 20'000;

// An IdxName holds the parts of a name such as emnist-digits-train-images-idx3-ubyte.gz.
struct IdxName {
  std::string prefix;
  std::string split;
  bool is_images;
};

std::optional<IdxName> parse_idx_name(const Path& path) {
  std::string name = lower_case(path.filename().string());
  std::ranges::replace_if(
      name, [](char c) { return c == '.' || c == '_'; }, '-');
  std::vector<std::string> words = split(name, '-');
  if (words.back() == "gz") words.pop_back();
  const std::size_t with_format = words.size();
  while (!words.empty() && (words.back() == "ubyte" || words.back().starts_with("idx"))) {
    words.pop_back();
  }
  if (words.size() == with_format || words.size() < 2) return std::nullopt;
  const std::string kind = words.back();
  const std::string split = words[words.size() - 2];
  words.resize(words.size() - 2);
  if (kind != "images" && kind != "labels") return std::nullopt;
  return IdxName{join(words, "-"), split, kind == "images"};
}

// The key is a split, and whether the file holds images.
using Files = std::map<std::pair<std::string, bool>, Path>;
// The key is a folder and a file name prefix.
using Sets = std::map<std::pair<Path, std::string>, Files>;

// Some archives wrap each file in a folder named after the file or its split, which is skipped.
Path dataset_folder_of(const Path& file) {
  const Path folder = file.parent_path();
  return parse_idx_name(folder) || split_from_word(folder.filename().native()) != Split::unnamed
             ? folder.parent_path()
             : folder;
}

// The entries are sorted by name, which puts a plain file before its gzipped copy.
std::vector<FolderEntry> list_within_budget(const Storage& storage, const Path& folder,
                                            Index& budget) {
  try {
    std::vector<FolderEntry> entries =
        budget > 0 ? storage.list(folder) : std::vector<FolderEntry>();
    budget -= std::ssize(entries);
    return entries;
  } catch (const BadInput&) {
    return {};  // An unreadable folder probably belongs to another user.
  }
}

// The search is breadth-first, and stops at the first level that has a dataset.
Sets search(const Storage& storage, const Path& top) {
  Sets sets;
  Index budget = kMaxEntries;
  std::vector<Path> folders{top};
  for (int level = 0; level < kMaxSearchLevels && sets.empty(); ++level) {
    std::vector<Path> below;
    for (std::size_t i = 0; i < folders.size(); ++i) {
      for (const FolderEntry& entry : list_within_budget(storage, folders[i], budget)) {
        const Path path = folders[i] / entry.name;
        const std::optional<IdxName> idx_name = parse_idx_name(path);
        if (entry.is_folder) {
          (idx_name ? folders : below).push_back(path);
        } else if (idx_name) {
          sets[{dataset_folder_of(path), idx_name->prefix}].try_emplace(
              {idx_name->split, idx_name->is_images}, path);
        }
      }
    }
    folders = std::move(below);
  }
  return sets;
}

std::optional<IdxPair> pair_of(const Files& files, std::initializer_list<const char*> splits) {
  for (const char* split : splits) {
    const auto images = files.find({split, true});
    const auto labels = files.find({split, false});
    if (images == files.end() && labels == files.end()) continue;
    if (images != files.end() && labels != files.end()) return {{images->second, labels->second}};
    const bool has_images = images != files.end();
    throw BadInput("{} has no {} beside it. Download the file {}-{}",
                   (has_images ? images : labels)->second.string(),
                   has_images ? "labels" : "images", split,
                   has_images ? "labels-idx1-ubyte" : "images-idx3-ubyte");
  }
  return std::nullopt;
}

Files only_dataset_in(const Storage& storage, const Path& folder) {
  const Sets sets = search(storage, folder);
  if (sets.size() <= 1) return sets.empty() ? Files() : sets.begin()->second;
  throw BadInput("{} holds {} datasets. Set --data_dir to a file of one of them, such as {} or {}",
                 folder.string(), sets.size(), sets.begin()->second.begin()->second.string(),
                 sets.rbegin()->second.begin()->second.string());
}

}  // namespace

std::optional<IdxSet> find_idx_set(const Storage& storage, const Path& data_path) {
  Files files;
  if (storage.stat(data_path).value_or(FileInfo()).is_folder) {
    files = only_dataset_in(storage, data_path);
  } else if (const std::optional<IdxName> idx_name = parse_idx_name(data_path)) {
    files = search(storage,
                   dataset_folder_of(data_path))[{dataset_folder_of(data_path), idx_name->prefix}];
  }
  IdxSet set{data_path, pair_of(files, {"train", "training"}),
             pair_of(files, {"validation", "val", "t10k", "test"})};
  if (!set.training && !set.validation) return std::nullopt;
  return set;
}

}  // namespace trainerd::inline data
