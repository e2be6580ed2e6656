#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/precision.h"

namespace trainerd::cuda {

// Calls body with a value of the precision's type.
template <class Body>
void with_type(Precision precision, const Body& body) {
  if (precision == Precision::bf16) return body(__nv_bfloat16());
  if (precision == Precision::fp16) return body(__half());
  return body(float());
}

}  // namespace trainerd::cuda
