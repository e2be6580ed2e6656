#include "data/omissions.h"

#include <set>

#include "base/json.h"
#include "base/text.h"

namespace trainerd {
namespace {

using Notices = std::vector<std::string>;

// The names of all shards of a series, from one like "train-00007-of-01024.gz".
void add_series(const std::string& name, std::set<std::string>& names) {
  constexpr Index kMostShards = 1 << 17;
  constexpr const char* kDigits = "0123456789";
  const std::size_t mark = name.rfind("-of-");
  if (mark == std::string::npos || mark == 0 || names.contains(name)) return;
  const std::size_t begin = name.find_last_not_of(kDigits, mark - 1) + 1;
  const std::size_t end = name.find_first_not_of(kDigits, mark + 4);
  const Index count = parse_number<Index>(name.substr(mark + 4, end - mark - 4)).value_or(0);
  if (begin == mark || count > kMostShards) return;
  const auto numbered = [&](Index i) {
    return fmt::format("{}{:0{}}{}", name.substr(0, begin), i, mark - begin, name.substr(mark));
  };
  // A series may count from 1, and its last shard tells that.
  const Index first = name == numbered(count) ? 1 : 0;
  for (Index i = first; i < first + count; ++i) names.insert(numbered(i));
}

void note_missing_shards(Tree& tree, const Path& folder, Notices& notices) {
  std::set<std::string> present;
  for (const FolderEntry& entry : tree.entries(folder)) {
    const bool is_gzipped = entry.name.ends_with(".gz");
    present.insert(entry.name.substr(0, entry.name.size() - (is_gzipped ? 3 : 0)));
  }
  std::set<std::string> wanted;
  for (auto name = present.rbegin(); name != present.rend(); ++name) {
    if (!is_named_like_side_file(*name)) add_series(*name, wanted);
  }
  for (const std::string& name :
       json_strings_in(tree.text_of(folder / "_info.json"), "filenames")) {
    wanted.insert(name);
  }
  std::erase_if(wanted, [&](const std::string& name) {
    return present.contains(name) || !tree.leads_nowhere(folder / name);
  });
  if (wanted.empty()) return;
  notices.push_back(fmt::format("{} lacks {}, such as {}", tree.name_of(folder),
                                count_of(std::ssize(wanted), "shard"), printable(*wanted.begin())));
}

void note_dead_links(Tree& tree, const Path& folder, Notices& notices) {
  Index tried = 0;
  for (const FolderEntry& entry : tree.entries(folder)) {
    if (entry.is_folder || !extension_of(entry.name).empty()) continue;
    if (++tried > Tree::kMostTried) return;
    if (!tree.leads_nowhere(folder / entry.name)) continue;
    notices.push_back(tree.name_of(folder / entry.name) + " is a link that leads nowhere");
  }
}

void note_unused_folder(Tree& tree, const Path& folder, Notices& notices) {
  if (tree.count_classes({folder}, 2) == 0) return;
  const bool lacks_labels = split_in(folder.filename().native()) != Split::unnamed &&
                            tree.count_classes(tree.folders_in(folder), 0) == 0;
  const std::string name = tree.name_of(folder);
  notices.push_back(lacks_labels
                        ? fmt::format("the images in {} have no labels, and are left out", name)
                        : fmt::format("{} is left out: only one folder serves each of the splits "
                                      "train and val",
                                      name));
}

}  // namespace

Notices omissions(Tree& tree, const std::vector<Source>& sources) {
  std::set<Path> shard_folders;
  std::set<Path> class_parents;
  std::set<Path> used;
  std::set<Path> split_parents;
  bool has_validation = false;
  for (const Source& source : sources) {
    has_validation = has_validation || source.split == Split::validation;
    const Path folder = source.images.value_or(source.path.parent_path());
    if (source.kind == Source::Kind::shard) shard_folders.insert(folder);
    if (source.kind == Source::Kind::class_folder) class_parents.insert(folder);
    for (Path above = folder; !above.empty() && used.insert(above).second;
         above = above.parent_path()) {
      if (split_in(above.filename().native()) == Split::training) {
        split_parents.insert(above.parent_path());
      }
    }
  }
  // Such a table's rows may lead to any folder.
  const bool may_use_all = std::any_of(sources.begin(), sources.end(), [](const Source& source) {
    return source.kind == Source::Kind::table && !source.images;
  });

  Notices notices;
  for (const Path& folder : shard_folders) note_missing_shards(tree, folder, notices);
  for (const Path& folder : class_parents) note_dead_links(tree, folder, notices);
  for (const Path& parent : split_parents) {
    note_dead_links(tree, parent, notices);
    for (const Path& folder : tree.folders_in(parent)) {
      const bool is_spare = has_validation && split_in(folder.filename().native()) == Split::test;
      if (!may_use_all && !is_spare && !used.contains(folder)) {
        note_unused_folder(tree, folder, notices);
      }
    }
  }
  return notices;
}

}  // namespace trainerd
