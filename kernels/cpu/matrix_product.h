// This is a plain matrix product, for arithmetic outside a model's kernels.
#pragma once

#include "base/index.h"

namespace trainerd::inline kernels {

// A MatrixView is a dense matrix in row-major order, as it is stored.
struct MatrixView {
  const float* values;
  Index rows;
  Index columns;
  bool is_transposed = false;

  MatrixView transposed() const { return {values, rows, columns, !is_transposed}; }
  MatrixView rows_in(Range range) const {
    return {values + range.begin * columns, range.size(), columns, is_transposed};
  }
};

// This writes a times b into `product`. It uses only the calling thread, so that the rounding does
// not depend on the number of threads.
void multiply_matrices(MatrixView a, MatrixView b, float* product);

}  // namespace trainerd::inline kernels
