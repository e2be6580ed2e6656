#include "data/discovery/unused.h"

#include <set>

#include "base/json.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

// Given a name like "train-00007-of-01024.gz", this adds the names of all shards in its series.
void add_series(const std::string& name, std::set<std::string>& names) {
  constexpr Index kMaxShards = 1 << 17;
  constexpr const char* kDigits = "0123456789";
  const std::size_t mark = name.rfind("-of-");
  if (mark == std::string::npos || mark == 0 || names.contains(name)) return;
  const std::size_t begin = name.find_last_not_of(kDigits, mark - 1) + 1;
  const std::size_t end = name.find_first_not_of(kDigits, mark + 4);
  const Index count = parse_number<Index>(name.substr(mark + 4, end - mark - 4)).value_or(0);
  if (begin == mark || count > kMaxShards) return;
  const auto numbered = [&](Index i) {
    return fmt::format("{}{:0{}}{}", name.substr(0, begin), i, mark - begin, name.substr(mark));
  };
  // Only the last shard's number shows that a series counts from 1.
  const Index first = name == numbered(count) ? 1 : 0;
  for (Index i = first; i < first + count; ++i) names.insert(numbered(i));
}

bool is_in_any(Path path, const std::set<Path>& folders) {
  while (!folders.contains(path) && path.has_relative_path()) path = path.parent_path();
  return folders.contains(path);
}

class UnusedFinder {
 public:
  UnusedFinder(Tree& tree, const Sources& skipped, Reading& reading)
      : tree_(tree), reading_(reading) {
    for (const Source& source : skipped) add_source(source);
    for (const ScannedSource& part : reading.parts) {
      add_source(part.source);
      for (const TableFacts::Folder& folder : part.facts().folders) table_folders_[folder.path];
      for (const Path folder : part.facts().other_folders)
        table_folders_[folder.parent_path()].insert(folder);
    }
  }

  void run(const Place& place) {
    for (const Path& folder : shard_folders_) check_shards(folder);

    if (!place.is_folder) return;
    parents_.insert(place.path);
    std::set<Path> others;
    for (const auto& [path, unlisted] : table_folders_) {
      if (!is_used(path)) others.insert(unlisted.begin(), unlisted.end());
    }
    for (const Path& parent : parents_) {
      if (!is_inside(parent, place.path) || is_used(parent)) continue;
      check_files(parent);
      others.insert(tree_.folders_in(parent).begin(), tree_.folders_in(parent).end());
    }
    std::erase_if(others, [&](const Path& folder) {
      return used_.contains(folder) || parents_.contains(folder) || tree_.is_hidden(folder) ||
             table_folders_.contains(folder) || !is_inside(folder, place.path);
    });
    name_folders(others);
  }

 private:
  static bool is_inside(const Path& path, const Path& folder) {
    return folder.empty() || path == folder || path.native().starts_with(folder.native() + '/');
  }

  bool is_used(const Path& path) const { return is_in_any(path, used_); }

  void add_source(const Source& source) {
    used_.insert(source.path);
    if (source.kind == Source::Kind::shard) shard_folders_.insert(source.path.parent_path());
    for (Path above = source.path; !above.empty() && parents_.insert(above.parent_path()).second;)
      above = above.parent_path();
  }

  void add(const Path& path, std::string message) {
    reading_.unused.push_back({tree_.name_of(path), std::move(message)});
  }

  void check_files(const Path& folder) {
    if (!table_folders_.contains(folder) && tree_.list(folder).has_image_names) {
      add(folder,
          fmt::format(
              "the images directly in {} are ignored, because they are not in a class folder",
              tree_.name_of(folder)));
      reading_.unused.back().is_partly_used = true;
    }
    std::vector<Path> archives;
    Index tried = 0;
    for (const std::string& name : tree_.files_in(folder)) {
      const Path file = folder / name;
      const bool is_archive = is_named_like_shard(name) || advice_for_file(name) != nullptr;
      if (is_archive && !is_named_like_sidecar(name) && !is_named_like_foreign_table(name) &&
          !used_.contains(file)) {
        archives.push_back(file);
      }
      if (extension_of(name).empty() && !used_.contains(file) && ++tried <= Tree::kMaxTried &&
          tree_.is_missing(file)) {
        reading_.leave_unused(tree_.name_of(file), "is a broken symlink");
      }
    }
    if (archives.empty()) return;
    reading_.leave_unused(
        tree_.name_of(archives[0]),
        archives.size() == 1
            ? "is ignored, because the splits come from other sources"
            : fmt::format(
                  "and {} beside it are ignored, because the splits come from other sources",
                  count_of(std::ssize(archives) - 1, "more archive")));
  }

  void name_folders(const std::set<Path>& folders) {
    constexpr Index kMaxNamed = 64;
    constexpr int kLevels = 3;
    Index tried = 0;
    for (const Path& folder : folders) {
      if (++tried > kMaxNamed) {
        return add(folder, fmt::format("{} and {} are ignored", tree_.name_of(folder),
                                       count_of(std::ssize(folders) - tried, "more folder")));
      }
      if (!tree_.seems_to_hold_images(folder, kLevels)) continue;
      const std::string name = tree_.name_of(folder);
      const Split split = split_from_name(folder.filename().native());
      if (split <= Split::training && reading_.unused_images.empty()) reading_.unused_images = name;
      if (split == Split::test && reading_.provides({Split::validation})) {
        reading_.leave_unused(name, "is ignored, because the data has a validation split");
      } else if (split != Split::unnamed && tree_.seems_to_hold_images(folder, 0) &&
                 !reading_.provides({split})) {
        add(folder, fmt::format("the images in {} have no labels and are ignored", name));
      } else {
        reading_.leave_unused(name, "is ignored, because no split takes its images from there");
      }
    }
  }

  void check_shards(const Path& folder) {
    std::set<std::string> present;
    for (const std::string& name : tree_.files_in(folder))
      present.insert(name.substr(0, name.size() - (name.ends_with(".gz") ? 3 : 0)));
    std::set<std::string> wanted;
    for (auto name = present.rbegin(); name != present.rend(); ++name) {
      if (!is_named_like_sidecar(*name)) add_series(*name, wanted);
    }
    for (const std::string& name :
         json_strings_in(tree_.text_of(folder / "_info.json"), "filenames")) {
      wanted.insert(name);
    }
    std::erase_if(wanted, [&](const std::string& name) {
      return present.contains(name) || !tree_.is_missing(folder / name);
    });
    if (wanted.empty()) return;
    reading_.leave_part_unused(tree_.name_of(folder),
                               fmt::format("is missing {}, such as {}",
                                           count_of(std::ssize(wanted), "shard"), *wanted.begin()));
  }

  Tree& tree_;
  Reading& reading_;
  std::set<Path> used_;     // These files, and all that is below these folders, are in use.
  std::set<Path> parents_;  // These folders lead to something that is in use.
  std::set<Path> shard_folders_;
  // Each folder that a table reaches has the subfolders that it does not reach.
  std::map<Path, std::set<Path>> table_folders_;
};

}  // namespace

void name_unused(Tree& tree, const Place& place, const Survey& survey, const Sources& skipped,
                 Reading& reading) {
  constexpr std::size_t kMaxNamed = 16;
  for (std::size_t i = 0; i < std::min(survey.unread_tables.size(), kMaxNamed); ++i) {
    const Path& file = survey.unread_tables[i];
    const bool is_form = is_named_like_predictions(file.filename().native());
    reading.leave_unused(
        tree.name_of(file),
        !is_named_like_table(file.native())
            ? "is ignored, because its format is not read. If it has the labels, save it as CSV"
        : is_form ? "is ignored, because it is named like a table of predictions"
                  : "is ignored, because the data has too many tables. --train_data names one");
  }
  UnusedFinder(tree, skipped, reading).run(place);
}

void count_unlisted_images(Reading& reading) {
  struct Counts {
    Index images = 0;
    Index listed = 0;
    bool is_top = false;
  };
  std::map<Path, Counts> folders;
  for (const ScannedSource& part : reading.parts) {
    for (const TableFacts::Folder& folder : part.facts().folders) {
      Counts& counts = folders[absolute_path(part.root / folder.path)];
      counts = {folder.images, counts.listed + folder.listed, !Path(folder.path).has_parent_path()};
    }
  }
  if (folders.empty()) return;
  std::set<Path> class_folders;
  for (const ScannedSource& part : reading.parts) {
    if (part.source.kind == Source::Kind::class_folder) class_folders.insert(part.name());
  }
  // One message serves all the subfolders of a folder, since each class may have such images.
  std::map<Path, std::pair<Index, Path>> by_parent;
  for (const auto& [path, folder] : folders) {
    if (folder.images <= folder.listed || is_in_any(path, class_folders)) continue;
    auto& [count, where] = by_parent[folder.is_top ? path : path.parent_path() / ""];
    where = count == 0 ? path : path.parent_path();
    count += folder.images - folder.listed;
  }
  for (const auto& [parent, group] : by_parent) {
    reading.leave_part_unused(
        group.second, fmt::format("has {} that no table in use names, and those are ignored",
                                  count_of(group.first, "image")));
  }
}

std::vector<Account::Unused> unused_beside_idx(const SharedStorage& storage, const Path& path) {
  if (!storage->stat(path).value_or(FileInfo()).is_folder) return {};
  constexpr const char* kWhy =
      "is ignored, because IDX files take priority. --train_data chooses it";
  Tree tree(storage, path);
  Reading reading;
  Index tried = 0;
  for (const Path& folder : tree.folders_in("")) {
    if (++tried <= Tree::kMaxTried && tree.seems_to_hold_images(folder, 2))
      reading.leave_unused(tree.name_of(folder), kWhy);
  }
  for (const std::string& name : tree.files_in("")) {
    if (is_named_like_table(name) && extension_of(name) != "txt")
      reading.leave_unused(tree.name_of(name), kWhy);
  }
  return reading.unused;
}

}  // namespace trainerd::inline data
