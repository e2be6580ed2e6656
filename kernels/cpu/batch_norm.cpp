#include <cmath>

#include "kernels/cpu/channel_sums.h"
#include "kernels/cpu/epilogue.h"

namespace trainerd::cpu {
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
            .backward_reads_input = true,
            .adds_second_gradient = true,
            .recomputes = true};
  }

  void forward(const Operands& at, const SliceContext& slice) override {
    const bool training = setup_.spec.training;
    reduce_channels(
        tensor_, setup_.options.threads, at.workspace,
        [&](Index /*block*/, Index plane, PlaneSums& sums) {
          if (training) setup_.simd.moments(at.inputs[0] + plane, pixels_, sums);
        },
        [&](Index block, std::span<const PlaneSums> planes) {
          NormBlock& norm = norms(at)[block] = {};
          const Range channels = tensor_.channels_of(block);
          for (Index c = channels.begin, lane = 0; c < channels.end; ++c, ++lane) {
            const Moments m = training ? merge(planes, lane)
                                       : Moments{at.running_mean[c], at.running_variance[c]};
            if (training) report(m, slice, at.slice_mean[c], at.slice_variance[c]);
            const double inverse_deviation = 1 / std::sqrt(m.variance + op_.epsilon);
            norm.mean[lane] = static_cast<float>(m.mean);
            norm.inverse_deviation[lane] = static_cast<float>(inverse_deviation);
            norm.scale[lane] = static_cast<float>(at.weight[c] * inverse_deviation);
            norm.offset[lane] = at.bias[c];
          }
        },
        [&](Index block, Index plane) { normalize(at, block, plane); });
  }

  void recompute(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_for(tensor_.planes(),
                 [&](Index i) { normalize(at, i % tensor_.blocks(), i * tensor_.plane_size()); });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    // The gradient after the ReLU is the residual's gradient too, so it is written straight there.
    float* masked = op_.add ? at.input_gradients[1] : at.output_gradient;
    const float* second = at.second_output_gradient;
    reduce_channels(
        tensor_, setup_.options.threads, at.workspace,
        [&](Index block, Index plane, PlaneSums& sums) {
          setup_.simd.normalize_gather(norms(at)[block], op_.relu, at.inputs[0] + plane,
                                       mask_at(at, plane), at.output_gradient + plane,
                                       second != nullptr ? second + plane : nullptr, pixels_,
                                       masked + plane, sums);
        },
        [&](Index block, std::span<const PlaneSums> planes) {
          NormBlock& norm = norms(at)[block];
          const Range channels = tensor_.channels_of(block);
          for (Index c = channels.begin, lane = 0; c < channels.end; ++c, ++lane) {
            const double inverse_deviation = norm.inverse_deviation[lane];
            const double offset_gradient = total(planes, &PlaneSums::first, lane);
            const double scale_gradient =
                total(planes, &PlaneSums::second, lane) * inverse_deviation;
            at.bias_gradient[c] = static_cast<float>(offset_gradient);
            if (op_.learn_scale) at.weight_gradient[c] = static_cast<float>(scale_gradient);
            norm.drift[lane] = static_cast<float>(offset_gradient / count_);
            norm.tilt[lane] = static_cast<float>(scale_gradient * inverse_deviation / count_);
          }
        },
        [&](Index block, Index plane) {
          setup_.simd.normalize_backward(norms(at)[block], at.inputs[0] + plane, masked + plane,
                                         pixels_, at.input_gradients[0] + plane);
        });
  }

 private:
  struct Moments {
    double mean;
    double variance;
  };

  static NormBlock* norms(const Operands& at) { return reinterpret_cast<NormBlock*>(at.saved); }

  Index norms_bytes() const { return tensor_.blocks() * Index{sizeof(NormBlock)}; }

  // Without a residual the mask is recomputed from the input.
  bool keeps_mask() const { return op_.add && op_.relu && setup_.spec.training; }
  LaneMask* mask_at(const Operands& at, Index plane) const {
    if (!keeps_mask()) return nullptr;
    return reinterpret_cast<LaneMask*>(at.saved + norms_bytes()) + plane / tensor_.lanes;
  }

  void normalize(const Operands& at, Index block, Index plane) const {
    setup_.simd.normalize(norms(at)[block], op_.relu, at.inputs[0] + plane,
                          op_.add ? at.inputs[1] + plane : nullptr, pixels_, at.output + plane,
                          mask_at(at, plane));
  }

  // The variance within the planes, plus that between their means.
  Moments merge(std::span<const PlaneSums> planes, Index lane) const {
    const double mean = total(planes, &PlaneSums::first, lane) / static_cast<double>(planes.size());
    double squares = total(planes, &PlaneSums::second, lane);
    for (const PlaneSums& plane : planes) {
      const double distance = plane.first[lane] - mean;
      squares += distance * distance * static_cast<double>(pixels_);
    }
    return {mean, squares / count_};
  }

  void report(Moments m, const SliceContext& slice, float& mean, float& variance) const {
    const bool spread = count_ > 1;  // One value says nothing about a variance.
    mean = spread ? static_cast<float>(slice.share * m.mean) : 0;
    variance = spread ? static_cast<float>(slice.share * m.variance * count_ / (count_ - 1)) : 0;
  }

  BatchNorm op_;
  Setup setup_;
  Blocked tensor_;
  Index pixels_;
  double count_;  // Values in a channel.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const Setup& setup) {
  return std::make_unique<BatchNormKernel>(op, setup);
}

}  // namespace trainerd::cpu
