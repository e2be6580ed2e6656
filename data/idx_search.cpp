#include "data/idx_search.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

namespace fs = std::filesystem;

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

// Some archives put each file in a folder of its own name, which does not count.
Path home_of(const Path& file) {
  const Path folder = file.parent_path();
  return role_of(folder) ? folder.parent_path() : folder;
}

// In name order, which puts a plain file before its gzipped twin.
std::vector<Path> visible_entries(const Path& folder, Index& budget) {
  std::vector<Path> paths;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::end(at) && budget > 0;
       at.increment(error), --budget) {
    const std::string name = at->path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") paths.push_back(at->path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

// The sets nearest to the top.
Sets search(const Path& top) {
  Sets sets;
  Index budget = kMostEntries;
  std::vector<Path> folders{top};
  for (int level = 0; level < kMostLevels && sets.empty(); ++level) {
    std::vector<Path> below;
    for (std::size_t i = 0; i < folders.size(); ++i) {
      for (const Path& path : visible_entries(folders[i], budget)) {
        const std::optional<Role> role = role_of(path);
        std::error_code ignored;
        if (fs::is_directory(path, ignored)) {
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

Files only_set_in(const Path& folder) {
  std::error_code error;
  const fs::directory_iterator probe(folder, error);
  if (error == std::errc::no_such_file_or_directory) {
    throw BadInput("the data folder {} does not exist. Check --data_dir", folder.string());
  }
  if (error) throw BadInput("cannot read the data folder {}: {}", folder.string(), error.message());
  const Sets sets = search(folder);
  if (sets.size() <= 1) return sets.empty() ? Files() : sets.begin()->second;
  throw BadInput(
      "{} holds {} data sets. Give --data_dir one file of the one you want, like {} or {}",
      folder.string(), sets.size(), sets.begin()->second.begin()->second.string(),
      sets.rbegin()->second.begin()->second.string());
}

}  // namespace

IdxSet find_idx_set(const Path& place) {
  std::error_code ignored;
  const std::optional<Role> role =
      fs::is_regular_file(place, ignored) ? role_of(place) : std::nullopt;
  const Files files =
      role ? search(home_of(place))[{home_of(place), role->prefix}] : only_set_in(place);
  IdxSet set{pair_of(files, {"train", "training"}),
             pair_of(files, {"validation", "val", "t10k", "test"})};
  if (!set.training && !set.validation) {
    throw BadInput(
        "{} holds no IDX data. It should have files like train-images-idx3-ubyte and "
        "train-labels-idx1-ubyte, plain or gzipped",
        place.string());
  }
  return set;
}

}  // namespace trainerd
