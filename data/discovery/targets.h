// A TargetReader turns the labels of multi-label or regression data into the names of the model's
// outputs, and into a table with a row for each distinct label.

#pragma once

#include <map>

#include "data/dataset.h"
#include "data/discovery/source.h"

namespace trainerd::inline data {

class TargetReader {
 public:
  // Each split's labels must be distinct. A trained model brings its `known` outputs. This notes in
  // `reading` what it leaves unused, and throws BadInput.
  TargetReader(TaskKind task, Reading& reading, const std::vector<Label>& training,
               const std::vector<Label>& validation, const std::optional<ClassMap>& known);

  const ClassMap& classes() const { return classes_; }
  // This completes the account's "labels from" with how the tags were told apart. It may be empty.
  std::string describe_separator() const;

  // This adds a row for each label, and returns their numbers. An unusable label gets -1.
  std::vector<Index> rows_of(const std::vector<Label>& labels);
  // This says why a label got no row, in the words that follow a record's name.
  std::string error_of(const Label& label) const;
  std::shared_ptr<const TargetTable> table() const { return table_; }

 private:
  void choose_separator(const std::vector<Label>& training, const std::vector<Label>& validation);
  void choose_tags(const std::vector<Label>& labels, const std::vector<std::string>& listed);
  void report_unknown_tags(const std::vector<Label>& labels, Reading& reading,
                           const char* owner) const;
  void choose_columns(const std::vector<Label>& labels, const std::vector<std::string>& listed);
  std::vector<std::string> items_of(const Label& label) const;
  std::optional<std::vector<double>> row_of(const Label& label) const;

  ClassMap classes_;
  std::map<std::string, Index> outputs_;  // The keys are the tags, in Unicode's composed form.
  std::optional<char> separator_;
  std::map<std::string, Index>
      row_numbers_;  // Equal rows share a number. The keys are their digests.
  std::shared_ptr<TargetTable> table_ = std::make_shared<TargetTable>();
};

// This sets the mean and the deviation of each column from the training split. It throws BadInput
// for a column that is constant there.
void standardize_targets(Data& data);

}  // namespace trainerd::inline data
