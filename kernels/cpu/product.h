#pragma once

#include "base/index.h"

namespace trainerd::cpu {

// C = A * B on one thread, in whatever layouts the strides describe, so that nothing is packed for
// it. Rows of B and C are made of vectors. The depth is `runs` runs of `run` steps. Each element's
// sum has one order, however the rows and the vectors are shared out.
struct Product {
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
  bool adds = false;  // C += A * B
  // How far on the next product's factors lie. They are fetched into the cache meanwhile.
  Index next_a = 0;
  Index next_b = 0;
};

}  // namespace trainerd::cpu
