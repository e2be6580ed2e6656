// In multi-label classification an image has any number of tags. The loss is binary cross-entropy.
#pragma once

#include "models/task/task.h"

namespace trainerd::inline models {

// These count one tag's samples, or those of several tags together, at some threshold.
struct TagCounts {
  double hits = 0;
  double predicted = 0;
  double actual = 0;

  double precision() const { return predicted > 0 ? hits / predicted : 0; }
  double recall() const { return actual > 0 ? hits / actual : 0; }
  double f1() const { return hits > 0 ? 2 * hits / (predicted + actual) : 0; }
};

// A TagRanking lists the samples by their probability of one tag, the highest first.
class TagRanking {
 public:
  TagRanking(const Task& task, const LabeledLogits& outputs, Index tag);

  // This is scikit-learn's average_precision_score, with `counts` as its sample weights unless it
  // is empty. A tag that no sample has gets no result.
  std::optional<double> average_precision(std::span<const int> counts = {}) const;
  TagCounts counts_at(double threshold) const;
  // These are the points of the precision-recall curve.
  std::vector<TagCounts> counts_at_each_hit() const;
  // This returns the threshold with the highest F1. It is 0.5 unless another does better.
  double best_threshold() const;

 private:
  struct Entry {
    float logit;
    bool has_tag;
    Index sample;
  };

  bool ends_tie(std::size_t i) const {
    return i + 1 == entries_.size() || entries_[i + 1].logit != entries_[i].logit;
  }

  std::vector<Entry> entries_;
};

}  // namespace trainerd::inline models
