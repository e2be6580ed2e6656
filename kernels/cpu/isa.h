#pragma once

#include <dnnl.h>

namespace trainerd::cpu {

// Each of oneDNN's levels has the bits of those that it builds on.
inline bool has_isa(dnnl_cpu_isa_t level) {
  return (dnnl_get_effective_cpu_isa() & level) == level;
}

inline bool has_amx() { return has_isa(dnnl_cpu_isa_avx512_core_amx); }

}  // namespace trainerd::cpu
