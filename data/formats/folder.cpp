#include "data/formats/folder.h"

#include "base/encoding.h"
#include "data/image/codec.h"

namespace trainerd {
namespace {

constexpr int kMostLevels = 8;

void add_images(const Storage& storage, const Path& root, const Path& folder, const Label& label,
                int level, ScanBuilder& builder) {
  const Path place = root / folder;
  if (level == kMostLevels) {
    throw BadInput("{} is {} folders below its class. Does a link lead in a circle?",
                   place.string(), kMostLevels);
  }
  // First, so that what changes during the listing is noticed next time.
  builder.scan.stamps.emplace_back(folder, storage.stamp(place).value_or(Stamp()));
  for (const FolderEntry& entry : storage.list(place)) {
    if (entry.is_folder) {
      add_images(storage, root, folder / entry.name, label, level + 1, builder);
    } else if (is_image_file(storage, place, entry)) {
      builder.add_file(label, (folder / entry.name).native());
    }
  }
}

}  // namespace

bool is_image_file(const Storage& storage, const Path& folder, const FolderEntry& entry) {
  constexpr Index kMagicBytes = 8;
  if (entry.is_folder) return false;
  if (is_named_like_image(entry.name)) return true;
  if (is_named_like_side_file(entry.name) || is_named_like_shard(entry.name)) return false;
  const std::string start = storage.read_start(folder / entry.name, kMagicBytes).value_or("");
  return is_jpeg(start) || is_png(start);
}

Scan scan_folder(const Storage& storage, const Path& root, const Path& folder) {
  ScanBuilder builder(Scan::Format::folder);
  const Label label{.name = as_utf8(absolute_path(root / folder).filename())};
  add_images(storage, root, folder, label, 0, builder);
  return std::move(builder.scan);
}

}  // namespace trainerd
