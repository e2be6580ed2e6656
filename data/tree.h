#pragma once

#include <map>

#include "data/storage/storage.h"

namespace trainerd {

// The folders below a root, each listed once. Paths are from the root.
class Tree {
 public:
  static constexpr Index kMostTried = 16;  // Of the folders, tables or unknown files in one folder.
  using Listings = std::map<Path, std::vector<FolderEntry>>;

  Tree(const Storage& storage, Path root) : storage_(storage), root_(std::move(root)) {}

  const std::vector<FolderEntry>& entries(const Path& folder);
  std::vector<Path> folders_in(const Path& folder);
  const Listings& listed_so_far() const { return listings_; }

  bool has_images(const Path& folder);
  // Up to 2: those with images at most `levels` further down, or in a folder called "images".
  Index count_classes(const std::vector<Path>& folders, int levels);
  bool is_shard(const Path& file) const;
  bool leads_nowhere(const Path& link) const { return !storage_.stamp(root_ / link); }
  std::string text_of(const Path& file) const;
  // For a message.
  std::string name_of(const Path& path) const;

 private:
  const Storage& storage_;
  Path root_;
  Listings listings_;
};

}  // namespace trainerd
