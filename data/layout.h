#pragma once

#include "data/formats/names.h"
#include "data/storage/storage.h"

namespace trainerd {

// What is scanned as one piece, and noticed as one when it changes.
struct Source {
  enum class Kind { shard, class_folder, table };

  Kind kind;
  Split split;
  Path path;                     // From the root.
  std::optional<Path> images{};  // A table's folder, where the layout tells it.

  std::string key() const;
};

// Where a data set's pieces are.
struct Layout {
  Path root;
  std::string name{};
  std::vector<Source> sources{};
  std::vector<std::string> class_names{};  // For labels that are numbers.
  std::vector<std::string> notices{};
};

// Finds the one data set in a folder or a few levels below. A file is a set by itself. It lists
// folders and reads only the starts of a few files. Throws BadInput.
Layout find_layout(const Storage& storage, const Path& place);

}  // namespace trainerd
