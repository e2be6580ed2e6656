// A FolderLayout is what the names of folders and shards say about a dataset, with no regard for
// tables. It is the lowest source in the order of precedence.

#pragma once

#include "data/discovery/source.h"
#include "data/discovery/tree.h"

namespace trainerd::inline data {

struct FolderLayout {
  Sources sources;  // These are class folders and shards.
  Path base;        // The splits, the classes or the shards are directly in this folder.
  std::map<Split, Path> flat_folders;  // These splits have images, but no class folders.
  bool has_classes = false;            // At least two class folders hold images.
  // This says why the folders cannot be read alone. It does not matter if a table labels them.
  std::string problem;
  bool has_several_datasets = false;
  bool has_several_readings = false;  // The folders give labels, but in more than one way.
};

// This finds the one dataset in `start` or a few levels below it. It only lists folders and reads
// the start of a few files.
FolderLayout find_folder_layout(Tree& tree, const Path& start, const std::string& label_from);

std::string no_labels_message(const std::string& folder);

// This tells the user what to do with a file in an unsupported format, and is null for other files.
const char* advice_for_file(std::string_view name);

}  // namespace trainerd::inline data
