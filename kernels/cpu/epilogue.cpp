#include "kernels/cpu/epilogue.h"

#include "kernels/cpu/channel_sums.h"

namespace trainerd::inline kernels::cpu {

Index Epilogue::backward_workspace_bytes() const { return channel_sums_bytes(output_); }

LaneMask* Epilogue::mask_at(const Operands& io, Index offset) const {
  return keeps_mask_ ? reinterpret_cast<LaneMask*>(io.saved) + offset / output_.lanes : nullptr;
}

void Epilogue::apply(const Operands& io, Index n, Index block, Range pixels) const {
  if (io.bias() == nullptr && !relu_) return;
  const Index offset = output_.plane_at(n, block) + pixels.begin * output_.lanes;
  simd_.bias_relu(io.bias() != nullptr ? output_.lane_values(io.bias(), block) : LaneValues(),
                  relu_, io.output + offset, pixels.size(), mask_at(io, offset));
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
