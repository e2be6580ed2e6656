// Prints this machine's peak in fp32 FLOP/s on the given number of threads: multiply-adds in the
// widest instruction set, on operands that never leave the L1 cache. It is the best of many tries.

#include <fmt/core.h>

#include <cstdlib>

#include "base/stopwatch.h"
#include "kernels/cpu/simd.h"

int main(int argc, char** argv) {
  using namespace trainerd;
  constexpr Index kRows = 12;
  constexpr Index kDepth = 1 << 19;
  const int threads = argc == 2 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 1;
  const cpu::Simd& simd = *cpu::best_simd(Precision::fp32);
  double seconds = HUGE_VAL;
  for (int attempt = 0; attempt < 100; ++attempt) {
    const Stopwatch stopwatch;
#pragma omp parallel num_threads(threads)
    {
      alignas(64) const cpu::LaneValues factors{1};
      alignas(64) cpu::LaneValues sums{};
      simd.multiply({kRows,
                     simd.panel_vectors,
                     1,
                     kDepth,
                     {factors.data(), 0, 0},
                     {factors.data(), 0, 0},
                     {sums.data(), 0, 0}});
    }
    seconds = std::min(seconds, stopwatch.seconds());
  }
  fmt::print("{}\n",
             static_cast<double>(2 * kRows * kDepth * simd.panel_vectors * simd.lanes * threads) /
                 seconds);
}
