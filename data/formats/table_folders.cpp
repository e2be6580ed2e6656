#include "data/formats/table_folders.h"

#include <set>

#include "base/encoding.h"
#include "base/text.h"
#include "data/formats/label_kinds.h"

namespace trainerd::inline data {
namespace {

std::string_view folder_in(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

using FolderNames = std::vector<std::vector<std::string>>;

// Returns the names of the folders at one depth. The empty name stands for shorter paths.
std::set<std::string_view> names_at(const FolderNames& paths, std::size_t depth) {
  std::set<std::string_view> names;
  for (const auto& path : paths)
    names.insert(depth < path.size() ? path[depth] : std::string_view());
  return names;
}

}  // namespace

FolderMeaning::FolderMeaning(const Scan& scan) {
  for (const Record& record : scan.records) {
    const std::string_view folder = folder_in(scan.path_of(record));
    if (!by_folder_.contains(folder)) by_folder_.emplace(folder, Meaning());
  }
  FolderNames paths;
  std::size_t deepest = 0;
  for (const auto& [folder, meaning] : by_folder_)
    deepest = std::max(deepest, paths.emplace_back(split(folder, '/')).size());

  // The splits are at a depth where every name is a split's. The classes are at the first other
  // depth where the names differ, or else at the last.
  const auto is_split = [](std::string_view name) {
    return split_from_name(name) != Split::unnamed;
  };
  std::optional<std::size_t> split_depth;
  std::optional<std::size_t> class_depth;
  for (std::size_t depth = 0; depth < deepest; ++depth) {
    const std::set<std::string_view> names = names_at(paths, depth);
    if (std::ranges::all_of(names, is_split)) {
      // A folder that all absolute paths share may lie far above the data.
      if (names.size() > 1 || !by_folder_.begin()->first.starts_with('/')) split_depth = depth;
    } else if (class_count_ < 2 && !std::ranges::any_of(names, is_named_like_image_folder)) {
      class_depth = depth;
      class_count_ = std::ssize(names) - (names.contains("") ? 1 : 0);
    }
  }
  auto path = paths.begin();
  for (auto& [folder, meaning] : by_folder_) {
    if (class_depth && *class_depth < path->size())
      meaning.class_name = as_utf8((*path)[*class_depth]);
    if (split_depth) meaning.split = split_from_name((*path)[*split_depth]);
    has_splits_ = has_splits_ || meaning.split > Split::training;
    ++path;
  }
}

const FolderMeaning::Meaning& FolderMeaning::of(std::string_view image) const {
  return by_folder_.find(folder_in(image))->second;
}

void compare_with_folders(Scan& scan, const FolderMeaning& folders) {
  if (!folders.has_classes()) return;
  std::vector<std::string> labels;
  labels.reserve(scan.labels.size());
  for (const Label& label : scan.labels) labels.push_back(label.text());
  std::vector<std::string> folder_names(labels.size());
  LabelComparison comparison;
  for (const Record& record : scan.records) {
    const std::string& name = folders.of(scan.path_of(record)).class_name;
    if (name.empty() || name == folder_names[record.label]) continue;
    folder_names[record.label] = name;
    comparison.add(labels[record.label], name, scan.path_of(record));
  }
  scan.table.with_folders = comparison.agreement();
  scan.table.disagreement = comparison.example("the table", "the names of the folders");
  if (scan.table.with_folders == Agreement::same) scan.table.folder_names = std::move(folder_names);
}

void count_folder_contents(Scan& scan, ImageSearch& search) {
  std::map<std::string_view, std::vector<std::string_view>> listed;
  for (const Record& record : scan.records) {
    const std::string_view path = scan.path_of(record);
    const std::string_view folder = folder_in(path);
    if (std::ssize(listed) < ImageSearch::kMaxFolders / 2 || listed.contains(folder))
      listed[folder].push_back(path.substr(path.rfind('/') + 1));
  }
  // The folders on the way from the root count too, since they may hold images that no row names.
  for (const auto& [folder, names] : listed) {
    if (folder.starts_with('/') || folder.find("..") != std::string_view::npos) continue;
    for (std::string_view above = folder; !above.empty();) listed[above = folder_in(above)];
  }
  const bool is_complete = std::ssize(listed) < ImageSearch::kMaxFolders / 2;
  for (auto& [path, names] : listed) {
    const ImageSearch::Listing* listing = search.list(path);
    if (listing == nullptr) continue;
    std::ranges::sort(names);
    TableFacts::Folder& folder = scan.table.folders.emplace_back();
    folder.path = path;
    for (const FolderEntry& entry : listing->second) {
      if (entry.is_folder) {
        const std::string below = Path(path) / entry.name;
        if (is_complete && !listed.contains(below)) scan.table.other_folders.push_back(below);
        continue;
      }
      const bool is_listed = std::ranges::binary_search(names, std::string_view(entry.name));
      folder.listed += is_listed ? 1 : 0;
      folder.images += is_listed || is_named_like_image(entry.name) ? 1 : 0;
    }
  }
}

}  // namespace trainerd::inline data
