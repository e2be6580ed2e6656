#pragma once

// Makes a .cu file plain C++. Include it first.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <tuple>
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
inline void __threadfence() {}
inline float __ldcg(const float* address) { return *address; }
// NOLINTEND(bugprone-reserved-identifier)

// Threads give way only where they wait, so everything is atomic.
inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }
inline unsigned atomicInc(unsigned* address, unsigned most) {
  return std::exchange(*address, *address >= most ? 0 : *address + 1);
}

namespace emulator {

// An aggregate can be initialized from as many of these as it has members.
struct AnyMember {
  template <class T>
  operator T() const;
};
template <class Aggregate, class... Members>
constexpr std::size_t member_count() {
  if constexpr (requires { Aggregate{Members()..., AnyMember()}; })
    return member_count<Aggregate, Members..., AnyMember>();
  return sizeof...(Members);
}

#define EMULATOR_MEMBERS(count, ...)                    \
  if constexpr (member_count<Aggregate>() == (count)) { \
    const auto& [__VA_ARGS__] = aggregate;              \
    return std::tuple(__VA_ARGS__);                     \
  }

template <class Aggregate>
auto members_of(const Aggregate& aggregate) {
  EMULATOR_MEMBERS(1, a)
  EMULATOR_MEMBERS(2, a, b)
  EMULATOR_MEMBERS(3, a, b, c)
  EMULATOR_MEMBERS(4, a, b, c, d)
  EMULATOR_MEMBERS(5, a, b, c, d, e)
  EMULATOR_MEMBERS(6, a, b, c, d, e, f)
  EMULATOR_MEMBERS(8, a, b, c, d, e, f, g, h)
  EMULATOR_MEMBERS(9, a, b, c, d, e, f, g, h, i)
}

template <class Argument>
void note_access(const Argument& argument, std::vector<gpu_double::Access>& accesses) {
  if constexpr (requires { Argument::kPasses; }) {
    using Element = std::remove_pointer_t<decltype(argument.data)>;
    accesses.push_back(
        {argument.data, argument.size * sizeof(Element), alignof(Element), Argument::kPasses});
  } else if constexpr (requires { typename Argument::HoldsViews; }) {
    std::apply([&](const auto&... member) { (note_access(member, accesses), ...); },
               members_of(argument));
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
