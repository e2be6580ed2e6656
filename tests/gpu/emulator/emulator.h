#pragma once

// Runs CUDA kernels on the host. A block's threads take turns, each until it ends or meets a
// barrier or a shuffle. So a thread that does not wait for another is sure to run before it, in one
// of the two orders, and then reads the NaN that shared memory starts with.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <set>
#include <string>

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

namespace emulator {

struct Options {
  bool last_thread_first = false;
  std::string missing_barrier;  // A site whose barrier does nothing.
};
Options& options();
// The sites of the barriers that have been met, as "file:line".
std::set<std::string>& barrier_sites();

// Returns what the kernel did wrong, or "".
std::string run(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

void barrier(const char* site);
std::uint32_t shuffle_xor(unsigned mask, std::uint32_t value, int distance);

}  // namespace emulator
