// A LowRankLayout says which of a model's tensors PowerSGD compresses, and where their Q lies.
#pragma once

#include "models/graph/model.h"

namespace trainerd::inline models {

struct LowRankMatrix {
  Index tensor;  // It indexes Model::tensors.
  Index rows;
  Index columns;
  Range q;  // It is [rank][columns], and counts from the start of the first matrix's Q.
};

struct LowRankLayout {
  // A learned tensor counts as a matrix of its first dimension above 1 by all the rest. It is
  // compressed if that at least halves it. With a rank of 0, none is.
  LowRankLayout(const Model& model, Index rank);

  // This gives each Q random values, which are the same in every run.
  void draw_q(std::span<float> q) const;

  Index rank;
  std::vector<LowRankMatrix> matrices;  // They are in the order of their offsets.
  Index q_size = 0;
  Index sent_size = 0;  // A step all-reduces this many values.
};

}  // namespace trainerd::inline models
