// Matmul computes product = left * right with cuBLASLt, and sums in fp32. The algorithm follows
// from the shapes alone, so that results repeat.
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/runtime.h"

namespace trainerd::inline kernels::cuda {

using Blas = Owned<cublasLtHandle_t, cublasLtDestroy>;
Blas make_blas();

// A matrix is row-major and contiguous.
struct Matrix {
  Index rows = 0;
  Index columns = 0;
  Precision precision = Precision::fp32;
  bool transposed = false;  // It applies only to `left` and `right`.

  Matrix as_transposed() const { return {rows, columns, precision, true}; }
};

class Matmul {
 public:
  static constexpr Index kWorkspaceBytes = Index{32} << 20;  // Hopper's kernels ask for this much.

  Matmul(cublasLtHandle_t blas, Matrix left, Matrix right, Matrix product, bool adds_bias = false);

  // The bias has a value of the product's type for each column.
  void run(cudaStream_t stream, const void* left, const void* right, void* product, void* workspace,
           const void* bias = nullptr) const;

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  static Layout layout_of(Matrix matrix);

  cublasLtHandle_t blas_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout left_;
  Layout right_;
  Layout product_;
  cublasLtMatmulAlgo_t algorithm_{};
};

}  // namespace trainerd::inline kernels::cuda
