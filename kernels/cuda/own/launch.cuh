#pragma once

// What all our kernels share. It avoids <<<>>> and static shared memory, so that the same source
// also compiles as plain C++ for the emulator in tests/gpu.

#include <cuda_runtime.h>

#include <cassert>
#include <cstring>

#include "kernels/cuda/layout.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/with_type.h"
#include "kernels/kernel.h"

namespace trainerd::cuda {

constexpr int kBlockThreads = 256;
constexpr int kWarpThreads = 32;

extern __shared__ float shared_floats[];

// An array in the GPU's memory, which a kernel passes over `kPasses` times. It may be absent.
template <class T, int Passes = 1>
struct View {
  static constexpr int kPasses = Passes;

  T* data = nullptr;
  Index size = 0;

  View() = default;
  View(const void* start, Index count)
      : data(static_cast<T*>(const_cast<void*>(start))), size(start != nullptr ? count : 0) {}

  __device__ explicit operator bool() const { return size > 0; }
  __device__ T& operator[](Index i) const {
    assert(i >= 0 && i < size);
    return data[i];
  }
  __device__ std::remove_const_t<T> at_or(Index i, std::remove_const_t<T> if_absent = {}) const {
    return size > 0 ? (*this)[i] : if_absent;
  }
};
template <class T>
using In = View<const T>;
template <class T>
using Out = View<T>;
template <class T>
using InOut = View<T, 2>;

// A pack in memory, as words that move 16 bytes at a time, and in registers.
template <class T>
struct Pack {
  uint4 words[kLanes * sizeof(T) / sizeof(uint4)];
};
struct Lanes {
  float values[kLanes];

  __device__ float& operator[](int lane) { return values[lane]; }
  __device__ float operator[](int lane) const { return values[lane]; }
};

#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#define UNROLLED_BY_4 _Pragma("unroll 4")
#else
#define UNROLLED
#define UNROLLED_BY_4
#endif
#define FOR_EACH_LANE UNROLLED for (int lane = 0; lane < kLanes; ++lane)

template <class T>
__device__ Lanes load(const Pack<T>& from) {
  const Pack<T> pack = from;
  T values[kLanes];
  memcpy(static_cast<void*>(values), &pack, sizeof pack);
  Lanes lanes;
  FOR_EACH_LANE lanes[lane] = static_cast<float>(values[lane]);
  return lanes;
}

template <class T>
__device__ void store(const Lanes& lanes, Pack<T>& to) {
  T values[kLanes];
  FOR_EACH_LANE values[lane] = static_cast<T>(lanes[lane]);
  Pack<T> pack;
  memcpy(&pack, static_cast<const void*>(values), sizeof pack);
  to = pack;
}

// Unlike fmaxf, it keeps a NaN, which the step's check must get to see.
__device__ inline float rectified(float value) { return value < 0 ? 0 : value; }

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A tensor's packs as a kernel sees them.
struct Extent {
  struct Place {
    int n, y, x, pack;
  };

  int height, width, row_packs;

  explicit Extent(Nhwc tensor)
      : height(tensor.shape.h), width(tensor.shape.w), row_packs(tensor.row_packs()) {}

  __device__ unsigned index_of(Place at) const {
    return ((at.n * height + at.y) * width + at.x) * row_packs + at.pack;
  }
  __device__ Place place_of(unsigned index) const {
    const unsigned row = index / row_packs;
    const unsigned line = row / width;
    return {static_cast<int>(line / height), static_cast<int>(line % height),
            static_cast<int>(row % width), static_cast<int>(index % row_packs)};
  }
};

struct Grid {
  dim3 blocks;
  dim3 threads;
  Index shared_floats = 0;

  // One thread for each item, and some to spare.
  static Grid of(Index items) {
    return {dim3(ceil_div(items, kBlockThreads)), dim3(kBlockThreads)};
  }
};

template <class... Parameters>
void launch(const Queue& queue, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_floats * sizeof(float);
  config.stream = queue.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

template <template <class> class Typed, class AnOp>
std::unique_ptr<Kernel> make_typed(const AnOp& op, const KernelSpec& spec, Queue queue) {
  std::unique_ptr<Kernel> kernel;
  with_type(queue.precision,
            [&](auto type) { kernel = std::make_unique<Typed<decltype(type)>>(op, spec, queue); });
  return kernel;
}

}  // namespace trainerd::cuda
