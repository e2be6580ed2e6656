#include "data/discovery/tree.h"

#include "base/text.h"
#include "data/formats/folder.h"
#include "data/formats/shard.h"

namespace trainerd::inline data {

const Tree::Listing& Tree::list(const Path& folder) {
  if (const auto known = listings_.find(folder); known != listings_.end()) return known->second;
  Listing listing;
  for (FolderEntry& entry : storage_->list(root_ / folder)) {
    if (!entry.is_folder && is_named_like_image(entry.name)) {
      listing.has_image_names = true;
    } else if (is_hidden(folder / entry.name)) {
      continue;
    } else if (entry.is_folder) {
      listing.folders.push_back(folder / entry.name);
    } else {
      listing.other_files.push_back(std::move(entry.name));
    }
  }
  return listings_[folder] = std::move(listing);
}

bool Tree::has_images(const Path& folder) {
  if (list(folder).has_image_names) return true;
  Index tried = 0;
  for (const std::string& name : files_in(folder)) {
    if (is_named_like_sidecar(name)) continue;
    if (++tried > kMaxTried) break;
    if (is_image_file(*storage_, root_ / folder, {name, false})) return true;
  }
  return false;
}

bool Tree::seems_to_hold_images(const Path& folder, int levels) const try {
  constexpr std::size_t kEntries = 256;
  constexpr Index kSubfolders = 4;
  const std::vector<FolderEntry> entries = storage_->list(root_ / folder, kEntries);
  const auto holds_images = [](const FolderEntry& entry) {
    return !entry.is_folder && (is_named_like_image(entry.name) || is_named_like_shard(entry.name));
  };
  if (std::ranges::any_of(entries, holds_images)) return true;
  Index tried = 0;
  return levels > 0 && std::ranges::any_of(entries, [&](const FolderEntry& entry) {
           return entry.is_folder && ++tried <= kSubfolders &&
                  seems_to_hold_images(folder / entry.name, levels - 1);
         });
} catch (const BadInput&) {
  return false;  // A folder that we may not read is no part of the data.
}

Index Tree::count_classes(const std::vector<Path>& folders, int levels) {
  const auto is_mask = [](const Path& p) {
    return is_named_like_mask_folder(p.filename().native());
  };
  Index classes = 0;
  Index tried = 0;
  for (const Path& folder : folders) {
    if (classes == 2 || tried == kMaxTried) break;
    const Listing& listing = list(folder);
    std::vector<Path> below = listing.folders;
    tried += listing.has_image_names || !below.empty() || !listing.other_files.empty() ? 1 : 0;
    if (levels == 0) {
      std::erase_if(below, is_mask);
      if (below.size() > 1 || folders.size() == 1) below.clear();
      std::erase_if(below, [](const Path& p) { return p.filename() != "images"; });
    }
    classes += has_images(folder) || count_classes(below, std::max(levels - 1, 0)) > 0 ? 1 : 0;
  }
  return classes;
}

bool Tree::is_shard(const Path& file) const {
  constexpr Index kReadBytes = 1 << 17;
  const Path path = root_ / file;
  const Index size = storage_->stat(path).value_or(FileInfo()).size;
  Stream stream({size, [&](Range bytes) { return storage_->read(path, bytes); }},
                Stream::Compression::detect, 0, kReadBytes);
  return shard_format(stream, file.filename().native()) != Scan::Format::none;
}

std::string Tree::text_of(const Path& file) const {
  constexpr Index kMaxBytes = 64 << 20;
  return storage_->read_start(root_ / file, kMaxBytes).value_or("");
}

}  // namespace trainerd::inline data
