// These functions write predictions as CSV, for `trainerd predict` and for out-of-fold predictions.
#pragma once

#include "data/dataset.h"
#include "models/task/task.h"

namespace trainerd::report {

// A cell that begins like a formula gets an apostrophe, or a spreadsheet would evaluate it.
std::string csv_cell(const std::string& text);
// These two are for text that a program must find again. The first leaves a whole number as it is,
// and the second any text.
std::string csv_label(const std::string& text);
std::string csv_quoted(const std::string& text);

// This returns the predicted class, or the predicted tags or values with "|" between them.
std::string predicted_text(const Task& task, std::span<const double> scores);
// These two give a cell for each output, and each cell has a comma before it.
std::string score_headings(const Task& task);
std::string score_cells(std::span<const double> scores);

// Row n of `outputs` has the model's logits for the sample with the index `samples[n]`.
struct ScoredSamples {
  LabeledLogits outputs;
  std::vector<Index> samples{};
};

std::string out_of_fold_header(const Task& task);
// `fold` counts from 1.
std::string out_of_fold_rows(const Task& task, const Data& data, const Dataset& split,
                             const ScoredSamples& scored, int fold);

}  // namespace trainerd::report
