// TableFacts are what a scan learns about a table besides its records. Discovery chooses among the
// tables and the folders by these facts, so a second start need not read any table again.

#pragma once

#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

// An Agreement says how two labelings of the same images relate.
enum class Agreement {
  unknown,      // One of them has a single label, or they share no image.
  same,         // They group the images alike, though perhaps under other names.
  unrelated,    // They use different words for different groups.
  conflicting,  // They use the same words, but not for the same images.
};

struct TableFacts {
  enum class Content {
    other,           // It is not about images.
    missing_images,  // It names images, but they cannot be found.
    list,            // It names images, with no usable column of labels.
    labels,
  };

  // The table's images lie in or below this folder.
  struct Folder {
    std::string path;
    Index images = 0;  // This counts the image files directly in it.
    Index listed = 0;  // The table names this many of them.
  };

  Content content = Content::other;
  bool has_certain_labels = false;  // A heading or a flag says that the column holds labels.
  std::string label_heading;        // It is empty if there is no header.

  // These phrases, such as "the column 'label'", are empty if the table has no labels or splits.
  std::string labels_from;
  std::string splits_from;
  // These two complete a sentence that begins with the table's path. A problem says why the table
  // cannot be read as it is, and an objection says why its labels do not look like classes.
  std::string problem;
  std::string objection;

  // These compare the labels with the names of the folders that hold the images.
  Agreement with_folders = Agreement::unknown;
  std::string disagreement;               // It describes one image as an example.
  std::vector<std::string> folder_names;  // If they agree, this has a name for each Scan::labels.

  std::vector<Folder> folders;
  std::vector<std::string> other_folders;  // These are subfolders with none of the table's images.

  bool has_split_column() const { return splits_from.find("column") != std::string::npos; }
};

}  // namespace trainerd::inline data
