#pragma once

#include "data/formats/scan.h"

namespace trainerd {

// By its name or, where that says nothing, by its first bytes.
bool is_image_file(const Storage& storage, const Path& folder, const FolderEntry& entry);

// The images in root/folder and below, as one class of the folder's name.
Scan scan_folder(const Storage& storage, const Path& root, const Path& folder);

}  // namespace trainerd
