// This declares the CUDA kernels that we write ourselves. Tensors are Nhwc, in a queue's precision.
#pragma once

#include "kernels/cuda/layout.h"
#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace trainerd::inline kernels::cuda {

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const LayerNorm& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Attention& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Pool& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Mean& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Resize& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Dropout& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const DropPath& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Relu& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Activation& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Scale& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Add& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Multiply& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Concat& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const Learned& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const ElementwiseLoss& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_kernel(const SoftmaxCrossEntropy& op, const KernelSpec& spec,
                                    Queue queue);
std::unique_ptr<Kernel> make_kernel(const StridedView& view, const KernelSpec& spec, Queue queue);
template <Rearrangement AnOp>
std::unique_ptr<Kernel> make_kernel(const AnOp& op, const KernelSpec& spec, Queue queue) {
  return make_kernel(op.view(spec.inputs[0]), spec, queue);
}

// These serve a batch norm with Form::addend_norm, and with Form::pool.
std::unique_ptr<Kernel> make_norm_pair(const BatchNorm& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_pooled_norm(const BatchNorm& op, const KernelSpec& spec, Queue queue);

// These serve an op whose second input is a vector.
std::unique_ptr<Kernel> make_broadcast(const Add& op, const KernelSpec& spec, Queue queue);
std::unique_ptr<Kernel> make_broadcast(const Multiply& op, const KernelSpec& spec, Queue queue);

std::unique_ptr<Kernel> make_depthwise(const Conv& op, const KernelSpec& spec, Queue queue);

// The epilogue applies a convolution's or dense layer's bias, which may be null, and its ReLU.
struct Epilogue {
  Nhwc tensor;
  bool relu = false;

  // A library adds the bias from this filter's working copy, which is padded like any other.
  Filters bias_filter() const { return {{1, tensor.shape.c}}; }
  Index backward_workspace_bytes() const;
  void forward(Queue queue, const float* bias, void* output) const;
  // This masks the gradient in place.
  void backward(Queue queue, const void* output, void* gradient, float* bias_gradient,
                void* workspace) const;
};

// This epilogue serves Form::activation. The layer keeps its product, without the bias, as its
// saved memory. The backward pass needs an Epilogue's workspace, and changes the gradient in place.
struct ActivatedEpilogue {
  Nhwc tensor;
  Activation op;

  void forward(Queue queue, const Operands& io) const;
  void backward(Queue queue, const Operands& io) const;
};

void make_working_copy(Queue queue, const Filters& filters, const float* canonical, void* copy);
void make_canonical(Queue queue, const Filters& filters, const void* copy, float* canonical);
std::unique_ptr<WeightConverter> make_weight_converter(const Device& device, Queue queue,
                                                       const std::vector<WeightPlaces>& layers,
                                                       const WeightMemory& memory,
                                                       WeightLaunches launches);

// This pads the images as `window` says, and moves each block of its stride into the channels.
void fold_pixels(Queue queue, const Window& window, Nhwc from_layout, const void* from,
                 Nhwc to_layout, void* to);
// This moves each image down and right onto zeros, which pads it or, with negative steps, crops it.
void shift_images(Queue queue, Nhwc from_layout, const void* from, Nhwc to_layout, void* to,
                  Index down, Index right);
// `sum` may be one of the others.
void add_tensors(Queue queue, Index packs, const void* first, const void* second, void* sum);

// This locates a decoded RGB image, and says which image of the batch it becomes.
struct CropSource {
  Index offset;
  int height;
  int width;
  CropBox crop;
  int place;
};
// This scales each crop to the target's size, with antialiasing.
void crop_and_resize(Queue queue, std::span<const CropSource> sources,
                     std::span<const std::uint8_t> images, Shape target, std::uint8_t* pixels);

// These serve all-reduces in bf16. `narrow` may be longer than the values, and is padded with
// zeros. `terms` holds rows as long as `sums`, which are added in fp32. Lengths are whole packs.
void narrow_to_bf16(cudaStream_t stream, std::span<const float> values,
                    std::span<std::uint16_t> narrow);
void add_bf16(cudaStream_t stream, std::span<const std::uint16_t> terms,
              std::span<std::uint16_t> sums);
void widen_from_bf16(cudaStream_t stream, std::span<const std::uint16_t> narrow,
                     std::span<float> values);

// These implement Device's methods. Flat buffers start and end on a multiple of
// kParameterAlignment.
void import_images(Queue queue, const ImageImport& import, const std::uint8_t* pixels,
                   void* tensor);
void multiply_factors(Queue queue, const Factors& factors, float* gradient);
void add_as_fixed_point(Queue queue, std::span<const float> values, float limit,
                        std::span<std::int64_t> totals, ErrorFlag* out_of_range);
void take_from_fixed_point(Queue queue, std::span<std::int64_t> totals, std::span<float> values);
void find_non_finite(Queue queue, std::span<const float> values, ErrorFlag* found);
void commit(Queue queue, const Commit* commit, const StateView& state, std::span<const float> sum);
void sum_squares(Queue queue, const StateView& state, std::span<double> sums);
void run_low_rank(Queue queue, LowRankPass pass, std::span<const LowRankPiece> pieces,
                  const LowRankMemory& memory);
void blend(Queue queue, std::span<const Blend> pieces, std::span<const float> source,
           std::span<float> target);
void sum_piece_squares(Queue queue, std::span<const Blend> pieces, std::span<const float> values,
                       std::span<double> sums);

}  // namespace trainerd::inline kernels::cuda
