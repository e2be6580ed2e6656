#include <cublasLt.h>

#include <cstring>

#include "tests/gpu/doubles/machine.h"

using namespace gpu_double;

namespace {

constexpr std::size_t kWorkspaceWanted = 1 << 20;

// By columns.
struct Layout {
  cudaDataType_t type;
  std::size_t rows, columns;

  std::size_t size() const { return rows * columns; }
};
struct Operation {
  std::int32_t turns[2]{CUBLAS_OP_N, CUBLAS_OP_N};
  bool rounds_to_tf32 = false;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};
// What an algorithm takes for granted.
struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t alignments[4]{256, 256, 256, 256};
};

template <class Ours, class Opaque>
cublasStatus_t create(Opaque** handle, Ours value) {
  *handle = reinterpret_cast<Opaque*>(new Ours(value));
  return CUBLAS_STATUS_SUCCESS;
}
template <class Ours>
Ours& inside(void* handle) {
  return *static_cast<Ours*>(handle);
}
template <class Ours>
cublasStatus_t destroy(void* handle) {
  delete &inside<Ours>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Value>
cublasStatus_t assign(Value& to, const void* from, std::size_t bytes) {
  if (bytes != sizeof to) return refuse(CUBLAS_STATUS_INVALID_VALUE, "an attribute has its size");
  std::memcpy(&to, from, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

// With the index that is summed over running fastest.
std::vector<float> by_depth(const void* data, Layout layout, bool is_so_already) {
  std::vector<float> values = read_values(data, layout.type, layout.size());
  if (is_so_already) return values;
  std::vector<float> turned(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    turned[i % layout.rows * layout.columns + i / layout.rows] = values[i];
  }
  return turned;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

std::size_t cublasLtGetVersion() { return 130100; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return last_refusal().c_str(); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading) {
  if (leading != static_cast<std::int64_t>(rows) || leading * size_of(type) % 16 != 0) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a matrix is packed, with aligned columns");
  }
  return create(layout, Layout{type, rows, columns});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if ((compute == CUBLAS_COMPUTE_32F || is_tf32) && scale == CUDA_R_32F)
    return create(operation, Operation{.rounds_to_tf32 = is_tf32});
  return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "a product is summed in fp32");
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE)
    return assign(inside<Operation>(operation).epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
    return assign(inside<Operation>(operation).bias, value, bytes);
  if (name != CUBLASLT_MATMUL_DESC_TRANSA && name != CUBLASLT_MATMUL_DESC_TRANSB) {
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the double knows the attribute");
  }
  return assign(inside<Operation>(operation).turns[name - CUBLASLT_MATMUL_DESC_TRANSA], value,
                bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, std::size_t bytes) {
  auto& preference = inside<Preference>(handle);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    return assign(preference.workspace_bytes, value, bytes);
  }
  const int matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  std::uint32_t other = 0;
  return assign(matrix >= 0 && matrix < 4 ? preference.alignments[matrix] : other, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int /*most*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  Preference granted = inside<Preference>(preference);
  granted.workspace_bytes = std::min(granted.workspace_bytes, kWorkspaceWanted);
  std::memcpy(&results[0].algo, &granted, sizeof granted);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* /*c*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  const Layout left = inside<Layout>(a_layout);
  const Layout right = inside<Layout>(b_layout);
  const Layout product = inside<Layout>(d_layout);
  const Operation how = inside<Operation>(operation);
  const bool adds_bias = how.epilogue == CUBLASLT_EPILOGUE_BIAS;
  const bool turns_left = how.turns[0] == CUBLAS_OP_T;
  const bool turns_right = how.turns[1] == CUBLAS_OP_T;
  const std::size_t depth = turns_left ? left.rows : left.columns;
  if (left.size() != product.rows * depth || right.size() != product.columns * depth ||
      depth != (turns_right ? right.columns : right.rows) || left.type != right.type ||
      (product.type != left.type && product.type != CUDA_R_32F) ||
      (how.rounds_to_tf32 && left.type != CUDA_R_32F) || *static_cast<const float*>(alpha) != 1 ||
      *static_cast<const float*>(beta) != 0) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a product's shapes and types agree");
  }
  Preference granted;
  std::memcpy(static_cast<void*>(&granted), algorithm, sizeof granted);
  if (workspace_bytes < granted.workspace_bytes) {
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "cuBLASLt gets a workspace that is long enough");
  }
  const std::vector<Access> accesses{
      {a, left.size() * size_of(left.type), granted.alignments[0]},
      {b, right.size() * size_of(right.type), granted.alignments[1]},
      {d, product.size() * size_of(product.type), granted.alignments[3]},
      {how.bias, adds_bias ? product.rows * size_of(product.type) : 0, 16},
      {workspace, workspace_bytes, 256, 0}};
  if (!are_sound(accesses, "cuBLASLt")) return CUBLAS_STATUS_INVALID_VALUE;

  enqueue_kernel(stream, accesses, 1, [=] {
    std::memset(workspace, 0xFF, granted.workspace_bytes);
    std::vector<float> rows = by_depth(a, left, turns_left);
    std::vector<float> columns = by_depth(b, right, !turns_right);
    if (how.rounds_to_tf32) {
      truncate_to_tf32(rows);
      truncate_to_tf32(columns);
    }
    const std::vector<float> bias =
        read_values(how.bias, product.type, adds_bias ? product.rows : 0);
    std::vector<float> sums(product.size());
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const float* row = &rows[i % product.rows * depth];
      const float* column = &columns[i / product.rows * depth];
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (std::size_t k = 0; k < depth; ++k) sum += row[k] * column[k];
      sums[i] = adds_bias ? sum + bias[i % product.rows] : sum;
    }
    write_values(sums, product.type, d);
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
