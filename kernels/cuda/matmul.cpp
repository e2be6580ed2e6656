// cuBLASLt is column-major, so it sees each matrix transposed, and the operands change places.

#include "kernels/cuda/matmul.h"

#include "base/error.h"

namespace trainerd::inline kernels::cuda {
namespace {

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Failure("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

cudaDataType_t type_of(Precision precision) {
  if (precision == Precision::bf16) return CUDA_R_16BF;
  return precision == Precision::fp16 ? CUDA_R_16F : CUDA_R_32F;
}

auto make_preference() {
  cublasLtMatmulPreference_t raw = nullptr;
  check(cublasLtMatmulPreferenceCreate(&raw), "make a preference");
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(raw);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof value),
          "set a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{Matmul::kWorkspaceBytes});
  // A split product is added up in fp32, in a pass of its own and so in a fixed order.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // cuBLASLt would assume 256-byte alignment, which a gradient in the flat buffer does not have.
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(name, std::uint32_t{16});
  }
  return preference;
}

}  // namespace

Blas make_blas() {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "start");
  return Blas(handle);
}

Matmul::Layout Matmul::layout_of(Matrix matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type_of(matrix.precision), matrix.columns, matrix.rows,
                                   matrix.columns),
        "describe a matrix");
  return Layout(layout);
}

Matmul::Matmul(cublasLtHandle_t blas, Matrix left, Matrix right, Matrix product)
    : blas_(blas), left_(layout_of(left)), right_(layout_of(right)), product_(layout_of(product)) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  operation_.reset(operation);
  const auto turn = [&](cublasLtMatmulDescAttributes_t name, Matrix factor) {
    const std::int32_t how = factor.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(cublasLtMatmulDescSetAttribute(operation, name, &how, sizeof how), "describe a product");
  };
  turn(CUBLASLT_MATMUL_DESC_TRANSA, right);
  turn(CUBLASLT_MATMUL_DESC_TRANSB, left);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(blas, operation, right_.get(), left_.get(), product_.get(),
                                       product_.get(), make_preference().get(), 1, &best, &found),
        "choose an algorithm");
  if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED, "choose an algorithm");
  algorithm_ = best.algo;
}

void Matmul::run(cudaStream_t stream, const void* left, const void* right, void* product,
                 void* workspace) const {
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(blas_, operation_.get(), &one, right, right_.get(), left, left_.get(), &zero,
                       product, product_.get(), product, product_.get(), &algorithm_, workspace,
                       kWorkspaceBytes, stream),
        "multiply");
}

}  // namespace trainerd::inline kernels::cuda
