#pragma once

#include "kernels/cpu/simd.h"

namespace trainerd::cpu {

// As in Backend and HostBackend.
void multiply_factors(const Simd& simd, const Factors& factors, float* gradient);
void update_by_factors(const Simd& simd, const Update& update, const Factors& factors);

}  // namespace trainerd::cpu
