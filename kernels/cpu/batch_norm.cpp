#include <cmath>

#include "kernels/cpu/channel_sums.h"
#include "kernels/cpu/epilogue.h"

namespace trainerd::inline kernels::cpu {
namespace {

class BatchNormKernel final : public Kernel {
 public:
  BatchNormKernel(const BatchNorm& op, const Setup& setup)
      : op_(op),
        setup_(setup),
        tensor_(setup.output()),
        pixels_(tensor_.shape.pixels()),
        count_(static_cast<double>(tensor_.shape.n * pixels_)) {}

  Needs needs() const override {
    return {.saved_bytes = norms_bytes() + (keeps_mask() ? mask_bytes(tensor_) : 0),
            .forward_workspace_bytes = channel_sums_bytes(tensor_),
            .backward_workspace_bytes = channel_sums_bytes(tensor_),
            .backward_reads_inputs = kFirstInput,
            .adds_second_gradient = true,
            .recomputes = true};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    const bool training = setup_.spec.training;
    reduce_channels(
        tensor_, setup_.options.threads, io.workspace,
        [&](Index /*block*/, Index plane, PlaneSums& sums) {
          if (training) setup_.simd.moments(io.inputs[0] + plane, pixels_, sums);
        },
        [&](Index block, std::span<const PlaneSums> planes) {
          NormBlock& norm = norms(io)[block] = {};
          const Range channels = tensor_.channels_of(block);
          for (Index c = channels.begin, lane = 0; c < channels.end; ++c, ++lane) {
            const Moments m = training ? merge(planes, lane)
                                       : Moments{io.parameters[BatchNorm::kMean][c],
                                                 io.parameters[BatchNorm::kVariance][c]};
            if (training)
              write_statistics(m, slice, io.sums[BatchNorm::kMean][c],
                               io.sums[BatchNorm::kVariance][c]);
            const double inverse_stddev = 1 / std::sqrt(m.variance + op_.epsilon);
            norm.mean[lane] = static_cast<float>(m.mean);
            norm.inverse_stddev[lane] = static_cast<float>(inverse_stddev);
            norm.scale[lane] = static_cast<float>(io.weight()[c] * inverse_stddev);
            norm.offset[lane] = io.bias()[c];
          }
        },
        [&](Index block, Index plane) { normalize(io, block, plane); });
  }

  void recompute(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(tensor_.planes(),
                 [&](Index i) { normalize(io, i % tensor_.blocks(), i * tensor_.plane_size()); });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    // The gradient after the ReLU is the residual's gradient too, so it is written straight there.
    float* masked = op_.add ? io.input_gradients[1] : io.output_gradient;
    reduce_channels(
        tensor_, setup_.options.threads, io.workspace,
        [&](Index block, Index plane, PlaneSums& sums) {
          const float* x = io.inputs[0] + plane;
          const float* second = io.second_output_gradient;
          if (second != nullptr) second += plane;
          if (op_.activation) {
            setup_.simd.activated_backward_sums(norms(io)[block], *op_.activation, x, second,
                                                pixels_, masked + plane, sums);
          } else {
            setup_.simd.normalize_backward_sums(norms(io)[block], op_.relu, x, mask_at(io, plane),
                                                io.output_gradient + plane, second, pixels_,
                                                masked + plane, sums);
          }
        },
        [&](Index block, std::span<const PlaneSums> planes) {
          NormBlock& norm = norms(io)[block];
          const Range channels = tensor_.channels_of(block);
          for (Index c = channels.begin, lane = 0; c < channels.end; ++c, ++lane) {
            const double inverse_stddev = norm.inverse_stddev[lane];
            const double offset_gradient = total(planes, &PlaneSums::first, lane);
            const double scale_gradient = total(planes, &PlaneSums::second, lane) * inverse_stddev;
            io.bias_gradient()[c] = static_cast<float>(offset_gradient);
            if (op_.learn_scale) io.weight_gradient()[c] = static_cast<float>(scale_gradient);
            norm.shift[lane] = static_cast<float>(offset_gradient / count_);
            norm.slope[lane] = static_cast<float>(scale_gradient * inverse_stddev / count_);
          }
        },
        [&](Index block, Index plane) {
          setup_.simd.normalize_backward(norms(io)[block], io.inputs[0] + plane, masked + plane,
                                         pixels_, io.input_gradients[0] + plane);
        });
  }

 private:
  struct Moments {
    double mean;
    double variance;
  };

  static NormBlock* norms(const Operands& io) { return reinterpret_cast<NormBlock*>(io.saved); }

  Index norms_bytes() const { return tensor_.blocks() * Index{sizeof(NormBlock)}; }

  // Without a residual, the backward pass recomputes the ReLU's mask from the input.
  bool keeps_mask() const { return op_.add && op_.relu && setup_.spec.training; }
  LaneMask* mask_at(const Operands& io, Index plane) const {
    if (!keeps_mask()) return nullptr;
    return reinterpret_cast<LaneMask*>(io.saved + norms_bytes()) + plane / tensor_.lanes;
  }

  void normalize(const Operands& io, Index block, Index plane) const {
    if (op_.activation) {
      setup_.simd.normalize_and_activate(norms(io)[block], *op_.activation, io.inputs[0] + plane,
                                         pixels_, io.output + plane);
      return;
    }
    setup_.simd.normalize(norms(io)[block], op_.relu, io.inputs[0] + plane,
                          op_.add ? io.inputs[1] + plane : nullptr, pixels_, io.output + plane,
                          mask_at(io, plane));
  }

  // The variance is that within the planes plus that between their means.
  Moments merge(std::span<const PlaneSums> planes, Index lane) const {
    const double mean = total(planes, &PlaneSums::first, lane) / static_cast<double>(planes.size());
    double squares = total(planes, &PlaneSums::second, lane);
    for (const PlaneSums& plane : planes) {
      const double distance = plane.first[lane] - mean;
      squares += distance * distance * static_cast<double>(pixels_);
    }
    return {mean, squares / count_};
  }

  void write_statistics(Moments m, const SliceContext& slice, float& mean, float& variance) const {
    const bool spread = count_ > 1;  // One value says nothing about a variance.
    mean = spread ? static_cast<float>(slice.share * m.mean) : 0;
    variance = spread ? static_cast<float>(slice.share * m.variance * count_ / (count_ - 1)) : 0;
  }

  BatchNorm op_;
  Setup setup_;
  Blocked tensor_;
  Index pixels_;
  double count_;  // Each channel has this many values.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const Setup& setup) {
  return std::make_unique<BatchNormKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
