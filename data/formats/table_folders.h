// These functions relate a table's records to the folders that hold their images.

#pragma once

#include "data/formats/image_search.h"
#include "data/formats/scan.h"

namespace trainerd::inline data {

// FolderMeaning reads classes and splits from the paths of a set of images, as if they had no
// table.
class FolderMeaning {
 public:
  struct Meaning {
    std::string class_name;  // It is empty if the images are not in class folders.
    Split split = Split::unnamed;
  };

  explicit FolderMeaning(const Scan& scan);

  const Meaning& of(std::string_view image) const;
  bool has_classes() const { return class_count_ > 1; }
  // The images lie in a validation or test folder, and the others in a training folder.
  bool has_splits() const { return has_splits_; }

 private:
  std::map<std::string, Meaning, std::less<>> by_folder_;
  Index class_count_ = 0;
  bool has_splits_ = false;
};

// This compares the labels with the class folders, and records the result in the scan's facts.
void compare_with_folders(Scan& scan, const FolderMeaning& folders);

// This records in the facts which folders hold the scan's images, and what else those folders hold.
void count_folder_contents(Scan& scan, ImageSearch& search);

}  // namespace trainerd::inline data
