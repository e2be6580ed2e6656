// A Survey lists every source of images, labels and splits at one place, before any is chosen.

#pragma once

#include "data/discovery/folder_layout.h"
#include "data/discovery/layout_flags.h"

namespace trainerd::inline data {

// A Place is what --data_dir, --train_data or --validation_data names.
struct Place {
  Path root;  // A table's images may be anywhere below this folder.
  Path path;  // This file or folder is relative to the root. It is empty for the root itself.
  bool is_folder;
  bool takes_validation_beside = false;  // A file given as --data_dir brings val.csv with it.
  Split role = Split::unnamed;           // It is set if a flag gives the place to one split.
  Path hidden{};                         // Another flag has claimed this path below the root.
};

struct Survey {
  FolderLayout folders;
  Sources tables;  // These are in the order of their names' claims to hold the labels.
  std::vector<Path> class_lists;
  std::vector<Path> unread_tables;  // These are past the limit, or in formats that are not read.
};

// Lower ranks are better claims, as that of train.csv is better than that of train_old.csv.
std::tuple<bool, bool, bool, bool> table_rank(const Path& file);

// This only lists folders and reads the start of a few files.
Survey survey_place(Tree& tree, const Place& place, const LayoutFlags& flags);

}  // namespace trainerd::inline data
