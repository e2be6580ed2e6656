// These functions read one folder of images per class, which is the layout of ImageFolder.

#pragma once

#include "data/formats/scan.h"

namespace trainerd::inline data {

// The file name decides or, if its extension is unknown, the first bytes do.
bool is_image_file(const Storage& storage, const Path& folder, const FolderEntry& entry);

// This takes all images in and below root/folder. Their label is the name of root/class_folder,
// unless `label_from` is a pattern on their file names. It throws BadInput.
Scan scan_folder(const Storage& storage, const Path& root, const Path& folder,
                 const Path& class_folder, const std::string& label_from);

}  // namespace trainerd::inline data
