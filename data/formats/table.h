#pragma once

#include "data/formats/scan.h"

namespace trainerd {

// A table gives images their labels: a CSV of paths and labels or, for one folder, a bare list of
// labels in the order of the images' names.
struct Table {
  static constexpr Index kMostBytes = Index{1} << 30;

  Path root;
  Path file;                   // From the root.
  std::optional<Path> images;  // From the root. By default the table's paths are tried.
};

// Whether it is a table, and its first images are there.
bool leads_to_images(const Storage& storage, const Table& table);

// Throws BadInput if it is not. A row that makes no sense is a flaw.
Scan scan_table(const Storage& storage, const Table& table);

}  // namespace trainerd
