#include "kernels/cpu/epilogue.h"

#include "kernels/cpu/channel_sums.h"

namespace trainerd::inline kernels::cpu {

Epilogue::Epilogue(const Setup& setup, bool relu)
    : simd_(setup.simd),
      output_(setup.output()),
      threads_(setup.options.threads),
      relu_(relu),
      keeps_mask_(relu && setup.spec.training) {
  if (keeps_mask_) saved_.add(mask_bytes(output_));
  const Form& form = setup.spec.form;
  if (form.output_norm) norm_.emplace(*form.output_norm, form.ceiling, output_, false, 1, saved_);
}

Index Epilogue::backward_workspace_bytes() const { return channel_sums_bytes(output_); }

LaneMask* Epilogue::mask_at(const Operands& io, Index offset) const {
  return keeps_mask_ ? reinterpret_cast<LaneMask*>(io.saved) + offset / output_.pitch : nullptr;
}

void Epilogue::prepare(const Operands& io) const {
  if (norm_)
    parallel_for(output_.blocks(), [&](Index block) { norm_->prepare_forward(io, {}, block, {}); });
}

void Epilogue::apply(const Operands& io, Index n, Index block, Range pixels) const {
  const Index offset = output_.plane_at(n, block) + pixels.begin * output_.pitch;
  float* y = io.output + offset;
  if (norm_ && io.inputs.size() > 1) {
    simd_.normalize_and_add(norm_->at(io, block), norm_->activation().relu, y,
                            io.inputs[1] + offset, pixels.size(), y, nullptr);
  } else if (norm_) {
    simd_.normalize(norm_->at(io, block), norm_->activation(), y, pixels.size(), y);
  } else if (io.bias() != nullptr || relu_) {
    simd_.bias_relu(io.bias() != nullptr ? output_.lane_values(io.bias(), block) : LaneValues(),
                    relu_, y, pixels.size(), mask_at(io, offset));
  }
}

void Epilogue::apply_to_all(const Operands& io) const {
  parallel_for(output_.planes(), [&](Index plane) {
    apply(io, plane / output_.blocks(), plane % output_.blocks(), {0, output_.shape.pixels()});
  });
}

void Epilogue::backward(const Operands& io) const {
  if (!relu_ && io.bias_gradient() == nullptr) return;
  reduce_channels(
      output_, threads_, io.workspace,
      [&](Index /*block*/, Index plane, PlaneSums& sums) {
        simd_.bias_relu_backward(mask_at(io, plane), io.output_gradient + plane,
                                 output_.shape.pixels(), sums);
      },
      [&](Index block, std::span<const PlaneSums> planes) {
        if (io.bias_gradient() == nullptr) return;
        const Range channels = output_.channels_of(block);
        for (Index lane = 0; lane < channels.size(); ++lane) {
          io.bias_gradient()[channels.begin + lane] =
              static_cast<float>(total(planes, &PlaneSums::first, lane));
        }
      },
      [](Index /*block*/, Index /*plane*/) {});
}

}  // namespace trainerd::inline kernels::cpu
