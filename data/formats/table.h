#pragma once

#include "data/formats/scan.h"

namespace trainerd {

// A table gives images their labels: a CSV of paths and labels or, for one folder, a bare list of
// labels in the order of the images' names.
struct Table {
  // Whether its first rows name images that are there, and whether it says that it labels them.
  enum class Fit { none, images, labels };
  static constexpr Index kMostBytes = Index{1} << 30;

  Path root;
  Path file;                   // From the root.
  std::optional<Path> images;  // From the root. By default the table's paths are tried.
};

Table::Fit fit_of(const Storage& storage, const Table& table);

// Throws BadInput if it fits no images. A row that makes no sense is a flaw.
Scan scan_table(const Storage& storage, const Table& table);

}  // namespace trainerd
