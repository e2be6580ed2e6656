// A table of ids names images that are to be predicted, such as a competition's test.csv.

#pragma once

#include "data/formats/table.h"

namespace trainerd::inline data {

struct IdTable {
  std::string heading;  // It is empty if the table has no header.
  // Each row has its id as it is written, and the path where its image is or should be.
  std::vector<std::string> ids;
  std::vector<Path> paths;

  // Only the query's flags matter. This throws BadInput.
  static IdTable read(const Path& file, TableQuery query);
};

}  // namespace trainerd::inline data
