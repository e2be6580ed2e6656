#include "data/tree.h"

#include "base/text.h"
#include "data/formats/folder.h"
#include "data/formats/shard.h"

namespace trainerd {

const std::vector<FolderEntry>& Tree::entries(const Path& folder) {
  const auto found = listings_.find(folder);
  if (found != listings_.end()) return found->second;
  return listings_[folder] = storage_.list(root_ / folder);
}

std::vector<Path> Tree::folders_in(const Path& folder) {
  std::vector<Path> folders;
  for (const FolderEntry& entry : entries(folder)) {
    if (entry.is_folder) folders.push_back(folder / entry.name);
  }
  return folders;
}

bool Tree::has_images(const Path& folder) {
  Index tried = 0;
  for (const FolderEntry& entry : entries(folder)) {
    if (entry.is_folder || is_named_like_side_file(entry.name)) continue;
    if (!is_named_like_image(entry.name) && ++tried > kMostTried) continue;
    if (is_image_file(storage_, root_ / folder, entry)) return true;
  }
  return false;
}

Index Tree::count_classes(const std::vector<Path>& folders, int levels) {
  Index classes = 0;
  Index tried = 0;
  for (const Path& folder : folders) {
    if (classes == 2 || tried == kMostTried) break;
    tried += entries(folder).empty() ? 0 : 1;
    std::vector<Path> below = folders_in(folder);
    if (levels == 0 && (below.size() > 1 || folders.size() == 1)) below.clear();
    if (levels == 0) std::erase_if(below, [](const Path& p) { return p.filename() != "images"; });
    classes += has_images(folder) || count_classes(below, std::max(levels - 1, 0)) > 0 ? 1 : 0;
  }
  return classes;
}

bool Tree::is_shard(const Path& file) const {
  constexpr Index kReadBytes = 1 << 17;
  const Path path = root_ / file;
  const Index size = storage_.stamp(path).value_or(Stamp()).size;
  Stream stream({size, [&](Range bytes) { return storage_.read(path, bytes); }},
                Stream::Packing::by_content, 0, kReadBytes);
  return shard_format(stream, file.filename().native()) != Scan::Format::none;
}

std::string Tree::text_of(const Path& file) const {
  constexpr Index kMostBytes = 64 << 20;
  return storage_.read_start(root_ / file, kMostBytes).value_or("");
}

std::string Tree::name_of(const Path& path) const {
  return printable(absolute_path(root_ / path).native());
}

}  // namespace trainerd
