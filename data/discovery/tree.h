// Tree answers questions about the folders under a root, and lists each folder only once, because
// listing is slow on NFS. All paths are relative to the root.

#pragma once

#include <map>

#include "data/storage/storage.h"

namespace trainerd::inline data {

class Tree {
 public:
  // Format detection probes at most this many subfolders, tables or unknown files per folder.
  static constexpr Index kMaxTried = 16;

  struct Listing {
    std::vector<Path> folders;
    std::vector<std::string> other_files;  // These are not named like images.
    bool has_image_names = false;
  };

  // The tree acts as if `hidden` were not there, since another flag has claimed it.
  Tree(SharedStorage storage, Path root, Path hidden = {})
      : storage_(std::move(storage)), root_(std::move(root)), hidden_(std::move(hidden)) {}

  const Listing& list(const Path& folder);
  const std::vector<Path>& folders_in(const Path& folder) { return list(folder).folders; }
  const std::vector<std::string>& files_in(const Path& folder) { return list(folder).other_files; }
  const std::map<Path, Listing>& listed_so_far() const { return listings_; }
  bool is_hidden(const Path& path) const { return !hidden_.empty() && path == hidden_; }

  bool has_images(const Path& folder);
  // This looks at only a few entries of each folder, so it is quick however large they are.
  bool seems_to_hold_images(const Path& folder, int levels) const;
  // This counts, up to 2, the folders with images at most `levels` down or in an "images"
  // subfolder.
  Index count_classes(const std::vector<Path>& folders, int levels);
  bool is_shard(const Path& file) const;
  bool is_missing(const Path& link) const { return !storage_->stat(root_ / link); }
  std::string text_of(const Path& file) const;
  // Messages use this absolute path.
  std::string name_of(const Path& path) const { return absolute_path(root_ / path); }

 private:
  SharedStorage storage_;
  Path root_;
  Path hidden_;
  std::map<Path, Listing> listings_;
};

}  // namespace trainerd::inline data
