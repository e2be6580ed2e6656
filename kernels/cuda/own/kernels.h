#pragma once

// Our own CUDA kernels. Tensors are Nhwc, in the queue's precision.

#include "kernels/cuda/layout.h"
#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace trainerd::cuda {

// A maximum's place in its window is kept in a byte.
constexpr Index kMostMaxPoolCells = 256;

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Pool& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Dropout& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Relu& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Add& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Concat& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const SoftmaxCrossEntropy& op, const KernelSpec& spec,
                                    Queue queue);

// What follows a convolution or a matrix product. The bias and its gradient may be null.
struct Epilogue {
  Nhwc tensor;
  bool relu = false;

  Index backward_workspace_bytes() const;
  void forward(Queue queue, const float* bias, void* output) const;
  // Masks the gradient in place.
  void backward(Queue queue, const void* output, void* gradient, float* bias_gradient,
                void* workspace) const;
};

void make_working_copy(Queue queue, const Filters& filters, const float* canonical, void* copy);
void make_canonical(Queue queue, const Filters& filters, const void* copy, float* canonical);

// Moves each image down and right, onto zeros. That pads it or, with negative steps, crops it.
void shift_images(Queue queue, Nhwc from_layout, const void* from, Nhwc to_layout, void* to,
                  Index down, Index right);
// `sum` may be one of the others.
void add_tensors(Queue queue, Index packs, const void* first, const void* second, void* sum);

// A decoded RGB image, and which of the targets it becomes.
struct CutSource {
  Index offset;
  int height;
  int width;
  Cutout cutout;
  int place;
};
// Scales each cutout to the target's size, with antialiasing.
void cut_images(Queue queue, std::span<const CutSource> sources,
                std::span<const std::uint8_t> images, Shape target, std::uint8_t* pixels);

// For sums that travel as bf16. `narrow` may be longer than the values, and is padded with zeros.
// `terms` holds rows as long as `sums`, which are added in fp32. All lengths are whole packs.
void narrow_to_bf16(cudaStream_t stream, std::span<const float> values,
                    std::span<std::uint16_t> narrow);
void add_bf16(cudaStream_t stream, std::span<const std::uint16_t> terms,
              std::span<std::uint16_t> sums);
void widen_from_bf16(cudaStream_t stream, std::span<const std::uint16_t> narrow,
                     std::span<float> values);

// As in Backend and Device. Flat buffers start on a grain, and hold whole ones.
void import_images(Queue queue, const ImageImport& import, const std::uint8_t* pixels,
                   void* tensor);
void multiply_factors(Queue queue, const Factors& factors, float* gradient);
void add_as_fixed_point(Queue queue, std::span<const float> values, float limit,
                        std::span<std::int64_t> totals, Alarm* misfit);
void take_from_fixed_point(Queue queue, std::span<std::int64_t> totals, std::span<float> values);
void find_non_finite(Queue queue, std::span<const float> values, Alarm* found);
void commit(Queue queue, const Commit* commit, const StateView& state, std::span<const float> sum);
void sum_squares(Queue queue, const StateView& state, std::span<double> sums);
void blend(Queue queue, std::span<const Blend> pieces, std::span<const float> source,
           std::span<float> target);
void sum_piece_squares(Queue queue, std::span<const Blend> pieces, std::span<const float> values,
                       std::span<double> sums);

}  // namespace trainerd::cuda
