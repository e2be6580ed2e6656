#include "kernels/cpu/matrix_product.h"

#include "base/error.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels {

void multiply_matrices(MatrixView a, MatrixView b, float* product) {
  const Index rows = a.is_transposed ? a.columns : a.rows;
  const Index depth = a.is_transposed ? a.rows : a.columns;
  const Index columns = b.is_transposed ? b.rows : b.columns;
  const cpu::SingleThreadScope single_thread;
  const dnnl_status_t status =
      dnnl_sgemm(a.is_transposed ? 'T' : 'N', b.is_transposed ? 'T' : 'N', rows, columns, depth, 1,
                 a.values, a.columns, b.values, b.columns, 0, product, columns);
  if (status != dnnl_success)
    throw Failure("oneDNN's matrix product failed with status {}", static_cast<int>(status));
}

}  // namespace trainerd::inline kernels
