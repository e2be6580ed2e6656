// A table is a text file that names images, usually with their labels. It may also be a bare list
// of labels for one folder's images, in name order.

#pragma once

#include "base/task.h"
#include "data/formats/scan.h"

namespace trainerd::inline data {

// A TableQuery says which table to read, and what is known about it beforehand.
struct TableQuery {
  Path file{};  // This and `flat_folder` are relative to the data's root.
  Split split = Split::unnamed;
  bool is_named_by_flag = false;
  std::optional<Path> flat_folder{};  // A bare list of labels would be for this folder's images.
  std::string training_heading{};     // A validation table must use the training table's column.

  // These are the values of the flags.
  std::optional<Path> image_root{};
  std::string label_from{};
  std::string path_column{};
  std::string label_column{};
  std::string split_column{};
  std::string group_column{};
  TaskKind task = TaskKind::classification;

  // The labels are tags or measurements.
  bool has_targets() const { return task != TaskKind::classification; }

  // A name such as train.csv or labels.csv says that the table is meant for training.
  bool is_named_for_labels() const;
  bool is_named_for_credits() const;
  std::string key() const;
};

// The scan's TableFacts say what the table turned out to be. A malformed row becomes a ScanError.
Scan scan_table(const Storage& storage, const Path& root, const TableQuery& query);

}  // namespace trainerd::inline data
