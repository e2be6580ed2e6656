#include "data/formats/idx_search.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/names.h"

namespace trainerd {
namespace {

constexpr int kMostLevels = 4;  // As in data/FashionMNIST/raw/NAME/NAME.
constexpr Index kMostEntries = 20'000;

// What a name such as emnist-digits-train-images-idx3-ubyte.gz says.
struct Role {
  std::string prefix;
  std::string split;
  bool is_images;
};

std::optional<Role> role_of(const Path& path) {
  std::string name = lower_case(path.filename().string());
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == '.' || c == '_'; }, '-');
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
  return Role{join(words, "-"), split, kind == "images"};
}

// Files by their split and kind.
using Files = std::map<std::pair<std::string, bool>, Path>;
// Sets by their folder and the prefix of their names.
using Sets = std::map<std::pair<Path, std::string>, Files>;

// Some archives put each file in a folder of its own name or its split's, which does not count.
Path home_of(const Path& file) {
  const Path folder = file.parent_path();
  return role_of(folder) || split_called(folder.filename().native()) != Split::unnamed
             ? folder.parent_path()
             : folder;
}

// In name order, which puts a plain file before its gzipped twin.
std::vector<FolderEntry> entries_within(const Storage& storage, const Path& folder, Index& budget) {
  try {
    std::vector<FolderEntry> entries =
        budget > 0 ? storage.list(folder) : std::vector<FolderEntry>();
    budget -= std::ssize(entries);
    return entries;
  } catch (const BadInput&) {
    return {};  // Someone else's folder.
  }
}

// The sets nearest to the top.
Sets search(const Storage& storage, const Path& top) {
  Sets sets;
  Index budget = kMostEntries;
  std::vector<Path> folders{top};
  for (int level = 0; level < kMostLevels && sets.empty(); ++level) {
    std::vector<Path> below;
    for (std::size_t i = 0; i < folders.size(); ++i) {
      for (const FolderEntry& entry : entries_within(storage, folders[i], budget)) {
        const Path path = folders[i] / entry.name;
        const std::optional<Role> role = role_of(path);
        if (entry.is_folder) {
          (role ? folders : below).push_back(path);
        } else if (role) {
          sets[{home_of(path), role->prefix}].try_emplace({role->split, role->is_images}, path);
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
    throw BadInput("{} has no {} beside it. Fetch the file {}-{}",
                   (has_images ? images : labels)->second.string(),
                   has_images ? "labels" : "images", split,
                   has_images ? "labels-idx1-ubyte" : "images-idx3-ubyte");
  }
  return std::nullopt;
}

Files only_set_in(const Storage& storage, const Path& folder) {
  const Sets sets = search(storage, folder);
  if (sets.size() <= 1) return sets.empty() ? Files() : sets.begin()->second;
  throw BadInput(
      "{} holds {} data sets. Give --data_dir one file of the one you want, like {} or {}",
      folder.string(), sets.size(), sets.begin()->second.begin()->second.string(),
      sets.rbegin()->second.begin()->second.string());
}

}  // namespace

std::optional<IdxSet> find_idx_set(const Storage& storage, const Path& place) {
  Files files;
  if (storage.stamp(place).value_or(Stamp()).is_folder) {
    files = only_set_in(storage, place);
  } else if (const std::optional<Role> role = role_of(place)) {
    files = search(storage, home_of(place))[{home_of(place), role->prefix}];
  }
  IdxSet set{place, pair_of(files, {"train", "training"}),
             pair_of(files, {"validation", "val", "t10k", "test"})};
  if (!set.training && !set.validation) return std::nullopt;
  return set;
}

}  // namespace trainerd
