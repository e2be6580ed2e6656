// All our CUDA kernels share these helpers. They avoid <<<>>> and static shared memory, so that the
// same source also compiles as plain C++ for the emulator in tests/gpu.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <cstring>

#include "kernels/cuda/layout.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/with_type.h"
#include "kernels/kernel.h"

namespace trainerd::inline kernels::cuda {

constexpr int kBlockThreads = 256;
constexpr int kWarpThreads = 32;

extern __shared__ __align__(16) float shared_floats[];

// A View is an array in the GPU's memory, or is empty. A kernel passes over it `kPasses` times.
// A struct of a kernel's arguments declares HoldsViews, so that the emulator checks those too.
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

// A Pack lies in memory, as words that move 16 bytes at a time. Lanes is a pack in registers.
template <class T>
struct Pack {
  uint4 words[kLanes * sizeof(T) / sizeof(uint4)];
};
struct Lanes {
  float values[kLanes];

  __device__ static Lanes all(float x) { return {{x, x, x, x, x, x, x, x}}; }
  __device__ float& operator[](int lane) { return values[lane]; }
  __device__ float operator[](int lane) const { return values[lane]; }
};

#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#define UNROLLED_BY_4 _Pragma("unroll 4")
#define UNROLLED_BY_8 _Pragma("unroll 8")
#define NOT_UNROLLED _Pragma("unroll 1")
#else
#define UNROLLED
#define UNROLLED_BY_4
#define UNROLLED_BY_8
#define NOT_UNROLLED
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

// This reads a pack of a canonical vector, such as a bias, with zeros beyond its end.
__device__ inline Lanes load_channels(In<float> vector, unsigned pack) {
  const Index first = Index{pack} * kLanes;
  if (first + kLanes <= vector.size)
    return load(reinterpret_cast<const Pack<float>&>(vector[first]));
  Lanes lanes;
  FOR_EACH_LANE lanes[lane] = first + lane < vector.size ? vector[first + lane] : 0;
  return lanes;
}

template <class T>
__device__ float rounded(float value) {
  return static_cast<float>(static_cast<T>(value));
}

// Unlike fmaxf, this lets a NaN through, so that a diverged run is noticed.
__device__ inline float rectified(float value) { return value < 0 ? 0 : value; }

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// These combine the values of each run of `threads` neighbours, and give all of them the result.
// `threads` divides a warp, and the whole warp must take part.
template <class Combine>
__device__ float combine_across(unsigned threads, float value, const Combine& combine) {
  for (int distance = static_cast<int>(threads) / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  return value;
}
__device__ inline float sum_across(unsigned threads, float value) {
  return combine_across(threads, value, [](float a, float b) { return a + b; });
}
__device__ inline float max_across(unsigned threads, float value) {
  return combine_across(threads, value, [](float a, float b) { return fmaxf(a, b); });
}

// An Extent converts between a pack's index and its coordinates.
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

  // Each item gets a thread, and the last block may have some to spare.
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

inline void clear_tensor(const Queue& queue, Nhwc layout, void* tensor) {
  check(cudaMemsetAsync(tensor, 0, layout.bytes(queue.precision), queue.stream), "clear memory");
}

template <template <class> class Typed, class AnOp>
std::unique_ptr<Kernel> make_typed(const AnOp& op, const KernelSpec& spec, Queue queue) {
  std::unique_ptr<Kernel> kernel;
  with_type(queue.precision,
            [&](auto type) { kernel = std::make_unique<Typed<decltype(type)>>(op, spec, queue); });
  return kernel;
}

}  // namespace trainerd::inline kernels::cuda
