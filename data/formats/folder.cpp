#include "data/formats/folder.h"

#include "base/encoding.h"
#include "data/formats/name_pattern.h"
#include "data/image/codec.h"

namespace trainerd::inline data {
namespace {

constexpr int kMaxClassLevels = 8;

class FolderScanner {
 public:
  FolderScanner(const Storage& storage, const Path& root, const Path& class_folder,
                const std::string& label_from)
      : storage_(storage),
        root_(root),
        label_{.name = as_utf8(absolute_path(root / class_folder).filename())},
        pattern_(is_name_pattern(label_from) ? name_pattern(label_from) : nullptr),
        takes_any_subfolder_(label_from == "folder") {}

  Scan run(const Path& folder) && {
    add_images(folder, 0);
    return std::move(builder_.scan);
  }

 private:
  void add_images(const Path& folder, int level) {
    const Path path = root_ / folder;
    if (level == kMaxClassLevels) {
      throw BadInput("{} is {} levels below its class folder. Is there a symlink loop?",
                     path.string(), kMaxClassLevels);
    }
    // The stat precedes the listing, so that the next run notices a change made during it.
    builder_.scan.dependencies.emplace_back(folder, storage_.stat(path).value_or(FileInfo()));
    const std::vector<FolderEntry> entries = storage_.list(path);
    const bool may_have_masks = std::ranges::any_of(entries, [](const FolderEntry& entry) {
      return entry.is_folder && is_named_like_image_folder(entry.name);
    });
    for (const FolderEntry& entry : entries) {
      if (entry.is_folder && may_have_masks && is_named_like_mask_folder(entry.name)) {
        note(fmt::format("has the folder {}, which is ignored, because it seems to hold masks",
                         entry.name));
      } else if (entry.is_folder) {
        add_subfolder(folder / entry.name, level + 1);
      } else if (is_image_file(storage_, path, entry)) {
        builder_.add_file(pattern_ ? pattern_(entry.name) : label_, (folder / entry.name).native());
      } else if (is_named_like_table(entry.name) && extension_of(entry.name) != "txt") {
        note(fmt::format("has the table {}, which is ignored, because it lies in a class folder",
                         entry.name));
      }
    }
  }

  void add_subfolder(const Path& folder, int level) {
    const std::size_t before = builder_.scan.records.size();
    add_images(folder, level);
    if (takes_any_subfolder_ || builder_.scan.records.size() == before) return;
    if (split_from_word(folder.filename().native()) <= Split::training) return;
    throw BadInput(
        "{} is named like a split, but it lies in a class folder whose other images are not "
        "divided that way. Give every class such subfolders. To read it as part of its class, give "
        "--label_from=folder",
        absolute_path(root_ / folder).string());
  }

  void note(std::string text) {
    constexpr std::size_t kMaxNotes = 4;
    std::vector<std::string>& notes = builder_.scan.notes;
    if (notes.size() < kMaxNotes) notes.push_back(std::move(text));
  }

  const Storage& storage_;
  const Path& root_;
  Label label_;
  NamePattern pattern_;
  bool takes_any_subfolder_;
  ScanBuilder builder_{Scan::Format::folder};
};

}  // namespace

bool is_image_file(const Storage& storage, const Path& folder, const FolderEntry& entry) {
  if (entry.is_folder) return false;
  if (is_named_like_image(entry.name)) return true;
  if (is_named_like_sidecar(entry.name) || is_named_like_shard(entry.name)) return false;
  return is_image(storage.read_start(folder / entry.name, kImageMagicBytes).value_or(""));
}

Scan scan_folder(const Storage& storage, const Path& root, const Path& folder,
                 const Path& class_folder, const std::string& label_from) {
  return FolderScanner(storage, root, class_folder, label_from).run(folder);
}

}  // namespace trainerd::inline data
