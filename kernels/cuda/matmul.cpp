// cuBLASLt is column-major, so it sees each matrix transposed, and the operands change places.

#include "kernels/cuda/matmul.h"

#include "kernels/no_engine.h"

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

template <class Value>
void set_attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                   Value value) {
  check(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value),
        "describe a product");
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

Matmul::Matmul(cublasLtHandle_t blas, Matrix left, Matrix right, Matrix product, bool adds_bias)
    : blas_(blas), left_(layout_of(left)), right_(layout_of(right)), product_(layout_of(product)) {
  cublasLtMatmulDesc_t operation = nullptr;
  const cublasComputeType_t compute =
      left.precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  check(cublasLtMatmulDescCreate(&operation, compute, CUDA_R_32F), "describe a product");
  operation_.reset(operation);
  const auto turn = [](Matrix factor) -> std::int32_t {
    return factor.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  set_attribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, turn(right));
  set_attribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, turn(left));
  if (adds_bias)
    set_attribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(blas, operation, right_.get(), left_.get(), product_.get(),
                                     product_.get(), make_preference().get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choose an algorithm");
  if (found == 0)
    throw NoEngine(
        "cuBLASLt has no algorithm for a product of {}x{} in {}. Try another --precision",
        product.rows, product.columns, name_of(left.precision));
  algorithm_ = best.algo;
}

void Matmul::run(cudaStream_t stream, const void* left, const void* right, void* product,
                 void* workspace, const void* bias) const {
  if (bias != nullptr) set_attribute(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(blas_, operation_.get(), &one, right, right_.get(), left, left_.get(), &zero,
                       product, product_.get(), product, product_.get(), &algorithm_, workspace,
                       kWorkspaceBytes, stream),
        "multiply");
}

}  // namespace trainerd::inline kernels::cuda
