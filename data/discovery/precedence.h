// Precedence chooses among the sources of a survey: a flag comes first, then a table of labels, and
// then the names of folders. It refuses sources that contradict each other, and records in the
// Reading why each other table is unused. It does no I/O.

#pragma once

#include "data/discovery/survey.h"

namespace trainerd::inline data {

class Precedence {
 public:
  using Tables = std::vector<ScannedSource>;

  Precedence(const Place& place, const LayoutFlags& flags, const FolderLayout& folders,
             Reading& reading)
      : place_(place),
        flags_(flags),
        layout_(folders),
        folders_(folders.sources),
        reading_(reading) {}

  // The splits are chosen in this order, since validation must be read as training is. Each call
  // takes the scanned tables that are named for its split, and throws BadInput.
  void choose_training(Tables tables);
  void choose_validation(Split split, Tables tables);

  std::string training_heading() const;
  bool has_validation() const;

  // These class folders and shards remain to be scanned. This throws BadInput if they are needed
  // and cannot be read.
  Sources take_folders();
  // These tables have no labels, but divide the images into splits.
  Tables take_lists() { return std::move(lists_); }

 private:
  // Returns the tables that label the split: one, or several that are its parts.
  Tables choose_labels(Tables tables, Split split);
  bool has_usable_labels(const ScannedSource& table, Split split);
  bool outranks_folders(const ScannedSource& table, const Tables& parts, Split split);
  void consider_list(ScannedSource list);
  Tables best_of(Tables tables);
  void adopt(Tables tables, Split split);

  bool is_meant_as_labels(const ScannedSource& table) const;
  const ScannedSource* training_table() const;
  void ignore(const ScannedSource& table, std::string_view why);

  const Place& place_;
  const LayoutFlags& flags_;
  const FolderLayout& layout_;
  Sources folders_;
  Reading& reading_;
  Tables lists_;
  Tables later_;  // These tables have no split in their names, and yet only validation images.
};

}  // namespace trainerd::inline data
