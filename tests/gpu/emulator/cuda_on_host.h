#pragma once

// Makes a .cu file plain C++. Include it first.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <utility>

#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/emulator/emulator.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define EMULATOR_TEXT(line) #line
#define EMULATOR_SITE(line) __FILE__ ":" EMULATOR_TEXT(line)
#define __syncthreads() emulator::barrier(EMULATOR_SITE(__LINE__))
#define cudaLaunchKernelEx emulator::launch

inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
  return std::bit_cast<float>(
      emulator::shuffle_xor(mask, std::bit_cast<std::uint32_t>(value), distance));
}
// NOLINTEND(bugprone-reserved-identifier)

// Threads give way only where they wait, so everything is atomic.
inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }

namespace emulator {

template <class Argument>
void note_access(const Argument& argument, std::vector<gpu_double::Access>& accesses) {
  if constexpr (requires { Argument::kPasses; }) {
    using Element = std::remove_pointer_t<decltype(argument.data)>;
    accesses.push_back(
        {argument.data, argument.size * sizeof(Element), alignof(Element), Argument::kPasses});
  } else if constexpr (std::is_pointer_v<Argument>) {
    accesses.push_back({argument, sizeof *argument, alignof(std::remove_pointer_t<Argument>)});
  }
}

template <class... Parameters>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   std::type_identity_t<Parameters>... arguments) {
  std::vector<gpu_double::Access> accesses;
  (note_access(arguments, accesses), ...);
  return gpu_double::launch(*config, accesses, [=] { kernel(arguments...); });
}

}  // namespace emulator
