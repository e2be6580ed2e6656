#pragma once

#include "kernels/cpu/conv/schemes.h"

namespace trainerd::cpu {

// Applies a small matrix to vectors: `count` times along each of `lines` lines. Term j of the first
// application is read at from[j], and its result i is written at to[i].
struct Sweep {
  std::array<const float*, kMostTerms> from;
  std::array<float*, kMostTerms> to;
  Index count;
  Index from_step;
  Index to_step;
  Index lines = 1;
  Index from_line = 0;
  Index to_line = 0;
  // How far on the next sweep reads and writes. That is fetched into the cache meanwhile.
  Index next_from = 0;
  Index next_to = 0;
};

// For each scheme, each stage.
using Sweeps = std::array<void (*)(const Sweep&), kSchemes.size() * kStages>;

template <class Float>
std::array<Float*, kMostTerms> terms_at(Float* first, Index stride) {
  std::array<Float*, kMostTerms> terms;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int i = 0; i < kMostTerms; ++i) terms[i] = first + i * stride;
  return terms;
}

// One stage of one scheme, in one instruction set.
struct Transform {
  Transform(const Sweeps& sweeps, Index scheme, Stage stage)
      : run(sweeps[scheme * kStages + static_cast<int>(stage)]) {
    const SmallMatrix matrix = matrix_of(kSchemes[scheme], stage);
    reads = matrix.columns;
    writes = matrix.rows;
  }

  void (*run)(const Sweep&);
  Index reads;
  Index writes;
};

}  // namespace trainerd::cpu
