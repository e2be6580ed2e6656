#include "kernels/cuda/own/verify.h"

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// Each warp leaves the squares of a Difference.
struct Squares {
  float error, expected;
};

template <class T>
__global__ void write_noise(ElementBits bits, unsigned channels, NoiseRange range,
                            Out<Pack<T>> tensor) {
  const unsigned i = thread_index();
  if (i >= tensor.size) return;
  const unsigned first = i % ((channels + kLanes - 1) / kLanes) * kLanes;
  Lanes values;
  FOR_EACH_LANE {
    const float unit = static_cast<float>(bits.at(i * kLanes + lane) >> 8) * 0x1p-24F;
    values[lane] =
        first + lane < channels ? fmaf(unit, range.highest - range.lowest, range.lowest) : 0;
  }
  store(values, tensor[i]);
}

template <class T>
__global__ void sum_differences(In<Pack<T>> got, In<Pack<T>> expected, Out<Squares> squares) {
  Squares own{};
  for (unsigned i = thread_index(); i < got.size; i += gridDim.x * blockDim.x) {
    const Lanes x = load(got[i]);
    const Lanes y = load(expected[i]);
    FOR_EACH_LANE {
      own.error = fmaf(x[lane] - y[lane], x[lane] - y[lane], own.error);
      own.expected = fmaf(y[lane], y[lane], own.expected);
    }
  }
  own = {sum_across(kWarpThreads, own.error), sum_across(kWarpThreads, own.expected)};
  if (threadIdx.x % kWarpThreads == 0) squares[thread_index() / kWarpThreads] = own;
}

// A convolution is a sum of products of one input and one weight, each of which goes to one output.
// Any direction's result sums the products that involve one element.
template <class T>
struct Products {
  using HoldsViews = void;

  Direction direction;
  Shape in, out;
  Window window;
  Index groups;
  In<T> input, weights, output;

  __device__ In<T> result() const {
    return direction == Direction::forward          ? output
           : direction == Direction::input_gradient ? input
                                                    : weights;
  }
  constexpr int cells() const { return static_cast<int>(window.rows.size * window.columns.size); }
  constexpr int group_channels() const { return static_cast<int>(in.c / groups); }
  constexpr int group_filters() const { return static_cast<int>(out.c / groups); }
  constexpr int terms() const {
    if (direction == Direction::weight_gradient) return static_cast<int>(out.n * out.h * out.w);
    return cells() * (direction == Direction::forward ? group_channels() : group_filters());
  }

  // This returns one term of the sum that gives an element of the result.
  __device__ float term(int element, int which) const {
    const int filters = static_cast<int>(out.c);
    if (direction == Direction::forward) {
      return product(element / filters, element % filters, which / group_channels(),
                     which % group_channels());
    }
    if (direction == Direction::weight_gradient) {
      const int line = element / group_channels();
      return product(which, line / cells(), line % cells(), element % group_channels());
    }
    const int channel = element % static_cast<int>(in.c);
    const int cell = which / group_filters();
    const int row = reader_of(element / static_cast<int>(in.c), cell);
    if (row < 0) return 0;
    return product(row, channel / group_channels() * group_filters() + which % group_filters(),
                   cell, channel % group_channels());
  }

  // This returns the output row whose window has an input row at `cell`, or -1.
  __device__ int reader_of(int row, int cell) const {
    const auto along = [](const WindowAxis& axis, Index at, Index tap, Index length) {
      const Index travel = at + axis.pad_before - tap * axis.dilation;
      return travel < 0 || travel % axis.stride != 0 || travel / axis.stride >= length
                 ? -1
                 : travel / axis.stride;
    };
    const Index y = along(window.rows, row / in.w % in.h, cell / window.columns.size, out.h);
    const Index x = along(window.columns, row % in.w, cell % window.columns.size, out.w);
    return y < 0 || x < 0 ? -1 : static_cast<int>((row / in.w / in.h * out.h + y) * out.w + x);
  }

  // This multiplies the two operands that are not the result.
  __device__ float product(int row, int filter, int cell, int channel) const {
    const auto width = static_cast<int>(out.w);
    const auto height = static_cast<int>(out.h);
    const auto columns = static_cast<int>(window.columns.size);
    const Index y = row / width % height * window.rows.stride - window.rows.pad_before +
                    cell / columns * window.rows.dilation;
    const Index x = row % width * window.columns.stride - window.columns.pad_before +
                    cell % columns * window.columns.dilation;
    if (y < 0 || y >= in.h || x < 0 || x >= in.w) return 0;
    const Index pixel = (row / width / height * in.h + y) * in.w + x;
    const auto factor = [&](Direction writer, In<T> values, Index i) {
      return direction == writer ? 1 : static_cast<float>(values[i]);
    };
    return factor(Direction::input_gradient, input,
                  pixel * in.c + filter / group_filters() * group_channels() + channel) *
           factor(Direction::weight_gradient, weights,
                  (Index{filter} * cells() + cell) * group_channels() + channel) *
           factor(Direction::forward, output, row * out.c + filter);
  }
};

// Each warp takes one element from its own stretch of the result. The last takes the last element,
// since the ends of tensors are where tiles are incomplete.
template <class T>
__global__ void sum_sampled_products(Products<T> products, Out<Squares> squares) {
  const unsigned sample = thread_index() / kWarpThreads;
  if (sample >= squares.size) return;
  const In<T> result = products.result();
  const Index begin = result.size * sample / squares.size;
  const Index end = result.size * (sample + 1) / squares.size;
  const auto element = static_cast<int>(
      end == result.size ? end - 1 : begin + ElementBits::mix(sample) % (end - begin));
  float sum = 0;
  for (int i = threadIdx.x % kWarpThreads; i < products.terms(); i += kWarpThreads) {
    sum += products.term(element, i);
  }
  sum = sum_across(kWarpThreads, sum);
  const float error = static_cast<float>(result[element]) - sum;
  if (threadIdx.x % kWarpThreads == 0) squares[sample] = {error * error, sum * sum};
}

// This calls launch(squares), and adds those up on the host.
template <class Launch>
Difference difference_from(const Device& device, Index warps, const Launch& launch_kernel) {
  const Pages on_device = device.allocate(warps * Index{sizeof(Squares)});
  launch_kernel(Out<Squares>(on_device.as<Squares>().data(), warps));
  std::vector<Squares> squares(warps);
  device.copy(on_device.as<Squares>(), std::span(squares));
  device.finish();
  Difference total;
  for (const Squares& one : squares)
    total = {total.error + one.error, total.expected + one.expected};
  return {std::sqrt(total.error), std::sqrt(total.expected)};
}

}  // namespace

void fill_with_noise(Queue queue, Nhwc layout, NoiseRange range, Index stream, void* tensor) {
  const ElementBits bits{random_block(7, Purpose::synthetic, stream, 0, 0)};
  with_type(queue.precision, [&](auto type) {
    launch(queue, write_noise<decltype(type)>, Grid::of(layout.packs()), bits, layout.shape.c,
           range, {tensor, layout.packs()});
  });
}

Difference compare(const Device& device, Queue queue, Index packs, const void* got,
                   const void* expected) {
  constexpr Index kMostThreads = Index{1024} * kBlockThreads;
  constexpr Index kPacksPerThread = 16;
  const Grid grid = Grid::of(std::min(ceil_div(packs, kPacksPerThread), kMostThreads));
  const Index warps = Index{grid.blocks.x} * kBlockThreads / kWarpThreads;
  return difference_from(device, warps, [&](Out<Squares> squares) {
    with_type(queue.precision, [&](auto type) {
      launch(queue, sum_differences<decltype(type)>, grid, {got, packs}, {expected, packs},
             squares);
    });
  });
}

Difference spot_check(const Device& device, Queue queue, const ConvProblem& problem,
                      const ConvOperands& operands) {
  // A larger result has more tiles that could be wrong. Each weight gradient is a long sum.
  const Index size = problem.tensor(problem.result()).shape.size();
  const Index most = problem.direction == Direction::weight_gradient ? 512 : 65'536;
  const Index samples = std::min(size, std::clamp<Index>(size / 512, 32, most));
  return difference_from(device, samples, [&](Out<Squares> squares) {
    with_type(queue.precision, [&](auto type) {
      using T = decltype(type);
      const auto view = [&](ConvTensor role) {
        return In<T>(operands[role], problem.tensor(role).shape.size());
      };
      launch(queue, sum_sampled_products<T>, Grid::of(samples * kWarpThreads),
             {problem.direction, problem.input, problem.output, problem.window, problem.groups,
              view(ConvTensor::input), view(ConvTensor::weights), view(ConvTensor::output)},
             squares);
    });
  });
}

}  // namespace trainerd::inline kernels::cuda
