// ImageSearch finds the files that a table's cells name. A cell may leave out the extension and any
// number of leading folders, so the search tries the folders around the table as starting points.

#pragma once

#include <map>

#include "data/formats/names.h"
#include "data/storage/storage.h"

namespace trainerd::inline data {

class ImageSearch {
 public:
  static constexpr int kMaxLevels = 4;
  // No search lists more folders than this. Paths into further folders are taken on trust.
  static constexpr Index kMaxFolders = 20'000;

  // The entries are sorted by name.
  using Listing = std::pair<const std::string, std::vector<FolderEntry>>;

  // Where the cells fit several folders, a folder of an earlier kind wins.
  enum class Preference { own_split, no_split, other_split, masks };

  struct File {
    const Listing* folder = nullptr;  // It is null if the cell names no file.
    const FolderEntry* entry = nullptr;
  };

  struct Result {
    std::vector<File> files;  // There is one for each cell.
    Index found = 0;
    Index missing = 0;
    // Most cells start in this folder and lack this extension.
    Path base{};
    std::string extension{};
    std::optional<Path> rival{};  // The cells fit this other base equally well.

    // Returns the path of the file, or the path where it should be.
    std::string path_of(Index index, const std::string& cell) const;
  };

  // The search goes through `starts` and up to `levels` below them. Paths are relative to `root`.
  ImageSearch(const Storage& storage, Path root, std::vector<Path> starts, int levels)
      : storage_(storage), root_(std::move(root)), starts_(std::move(starts)), levels_(levels) {}

  // Folders that are named after `split` are preferred, since splits often reuse file names.
  Result find(const std::vector<std::string>& texts, Split split);

  // The result is null if there is no such folder, or if it cannot be read.
  const Listing* list(const Path& folder);
  // The results so far hold while these folders are unchanged.
  const std::vector<std::pair<std::string, FileInfo>>& listed() const { return listed_; }

 private:
  class Cells;
  struct Base;

  Base match(const Cells& cells, const Path& base, bool is_start, Split split);
  const Listing* list_below(const Path& base, const std::string& folder);

  const Storage& storage_;
  Path root_;
  std::vector<Path> starts_;
  int levels_;
  std::map<std::string, std::vector<FolderEntry>> listings_;
  std::vector<std::pair<std::string, FileInfo>> listed_;
};

}  // namespace trainerd::inline data
