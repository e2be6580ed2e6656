#include "kernels/cpu/epilogue.h"

#include "kernels/cpu/channel_sums.h"

namespace trainerd::cpu {

Index Epilogue::backward_workspace_bytes() const { return channel_sums_bytes(output_); }

LaneMask* Epilogue::mask_at(const Operands& at, Index offset) const {
  return keeps_mask_ ? reinterpret_cast<LaneMask*>(at.saved) + offset / output_.lanes : nullptr;
}

void Epilogue::apply(const Operands& at, Index n, Index block, Range pixels) const {
  if (at.bias == nullptr && !relu_) return;
  const Index offset = output_.plane_at(n, block) + pixels.begin * output_.lanes;
  simd_.bias_relu(at.bias != nullptr ? output_.lane_values(at.bias, block) : LaneValues(), relu_,
                  at.output + offset, pixels.size(), mask_at(at, offset));
}

void Epilogue::apply_to_all(const Operands& at) const {
  parallel_for(output_.planes(), [&](Index plane) {
    apply(at, plane / output_.blocks(), plane % output_.blocks(), {0, output_.shape.pixels()});
  });
}

void Epilogue::backward(const Operands& at) const {
  if (!relu_ && at.bias_gradient == nullptr) return;
  reduce_channels(
      output_, threads_, at.workspace,
      [&](Index /*block*/, Index plane, PlaneSums& sums) {
        simd_.bias_relu_backward(mask_at(at, plane), at.output_gradient + plane,
                                 output_.shape.pixels(), sums);
      },
      [&](Index block, std::span<const PlaneSums> planes) {
        if (at.bias_gradient == nullptr) return;
        const Range channels = output_.channels_of(block);
        for (Index lane = 0; lane < channels.size(); ++lane) {
          at.bias_gradient[channels.begin + lane] =
              static_cast<float>(total(planes, &PlaneSums::first, lane));
        }
      },
      [](Index /*block*/, Index /*plane*/) {});
}

}  // namespace trainerd::cpu
