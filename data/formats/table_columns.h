// TableColumns say how a row of a table gives its label, its split and its group.

#pragma once

#include "data/formats/table_frame.h"
#include "data/formats/target_cells.h"

namespace trainerd::inline data {

// pandas and spreadsheets write a missing value in several ways.
bool is_missing_value(std::string_view cell);

class TableColumns {
 public:
  // This chooses the columns from all the rows, and describes the choice in the scan's facts and
  // notes. Where two choices are possible, it makes none and sets the facts' problem.
  TableColumns(const TableFrame& frame, const TableQuery& query, Scan& scan);

  bool has_labels() const { return label_ || !label_columns_.empty(); }
  bool has_groups() const { return group_.has_value(); }
  // The result is empty if the row has no label. Several one-hot classes are joined by "|".
  // Tags and measurements have the form that target_cells.h describes.
  std::string label_in(const CsvRow& row) const;
  std::string why_no_label(const CsvRow& row) const;
  std::string group_in(const CsvRow& row) const;
  Split split_in(const CsvRow& row) const;
  // An unquoted separator inside the last column's label would cut that label short.
  bool has_extra_cells(const CsvRow& row) const;

 private:
  // A Profile counts the kinds of cells in a column.
  struct Profile {
    Index filled = 0;
    Index numbers = 0;
    Index yes = 0;
    Index no = 0;
    Index split_words = 0;
    unsigned splits = 0;  // It has a bit for each Split that occurs.
    std::string first{};
    bool varies = false;
    NumberMarks marks{};

    bool is_boolean() const { return filled > 0 && yes + no == filled; }
    // A row of totals or a typing slip must not take a class out of a one-hot table.
    bool is_mostly_boolean() const { return filled > 0 && 10 * (yes + no) >= 9 * filled; }
  };

  void profile_columns();
  bool are_equivalent(Index a, Index b) const;
  std::string list_of(const std::vector<Index>& columns) const;

  void choose_group();
  void choose_split();
  void use_split(Index column);
  void choose_labels();
  void choose_among_headed(std::vector<Index> headed);
  void choose_among_others(const std::vector<Index>& others);
  bool choose_one_hot(const std::vector<Index>& booleans, std::vector<Index> others);
  void use_named_one_hot(const std::vector<std::string>& names);
  void use_one_hot(const std::vector<Index>& columns);
  void use_label(Index column, bool is_certain);
  void confirm_targets();
  std::string targets_in(const CsvRow& row) const;
  std::optional<Index> first_bad_target(const CsvRow& row) const;

  const TableFrame& frame_;
  const TableQuery& query_;
  Scan& scan_;
  std::vector<Profile> profiles_;

  std::optional<Index> label_;
  bool label_precedes_boxes_ = false;
  // These columns hold a 0 or 1 for each class or tag, or else the measurements.
  std::vector<Index> label_columns_;
  std::optional<Index> group_;
  std::optional<Index> split_;
  // A column such as is_valid holds true for this split, and false for the other.
  std::optional<Split> split_when_true_;
};

}  // namespace trainerd::inline data
