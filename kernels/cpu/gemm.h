// Gemm describes a matrix product C = A * B on one thread. Strides give the layouts, so nothing is
// packed. Rows of B and C are made of vectors, and the inner dimension is `runs` runs of `run`
// steps. Each element is summed in one order, however the rows and vectors are divided.
#pragma once

#include "base/index.h"

namespace trainerd::inline kernels::cpu {

struct Gemm {
  struct Scalars {
    const float* data;
    Index row;
    Index step;
    Index run = 0;
  };
  struct Vectors {
    const float* data;
    Index vector;
    Index step;
    Index run = 0;
  };
  struct Result {
    float* data;
    Index row;
    Index vector;
  };

  Index rows;
  Index vectors;
  Index runs;
  Index run;
  Scalars a;
  Vectors b;
  Result c;
  bool adds = false;  // If it is set, C += A * B.
  // The next product's operands lie this many floats on, and are prefetched meanwhile.
  Index next_a = 0;
  Index next_b = 0;
};

}  // namespace trainerd::inline kernels::cpu
