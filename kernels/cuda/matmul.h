#pragma once

#include <cublasLt.h>

#include "kernels/cuda/runtime.h"

namespace trainerd::cuda {

using Blas = Owned<cublasLtHandle_t, cublasLtDestroy>;
Blas make_blas();

// A packed matrix, by rows.
struct Matrix {
  Index rows = 0;
  Index columns = 0;
  Precision precision = Precision::fp32;
  bool transposed = false;  // As a factor.

  Matrix turned() const { return {rows, columns, precision, true}; }
};

// product = left * right, summed in fp32. The algorithm follows from the shapes alone.
class Matmul {
 public:
  static constexpr Index kWorkspaceBytes = Index{32} << 20;  // What Hopper's kernels ask for.

  Matmul(cublasLtHandle_t blas, Matrix left, Matrix right, Matrix product);

  void run(cudaStream_t stream, const void* left, const void* right, void* product,
           void* workspace) const;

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

}  // namespace trainerd::cuda
