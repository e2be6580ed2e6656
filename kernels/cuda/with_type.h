// with_type picks a template's C++ type at run time: it calls `body` with a value of that type.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/precision.h"

namespace trainerd::inline kernels::cuda {

template <class Body>
void with_type(Precision precision, const Body& body) {
  if (precision == Precision::bf16) return body(__nv_bfloat16());
  if (precision == Precision::fp16) return body(__half());
  return body(float());
}

}  // namespace trainerd::inline kernels::cuda
