#include "kernels/cpu/block_norm.h"

#include <cmath>

#include "kernels/cpu/channel_sums.h"

namespace trainerd::inline kernels::cpu {

BlockNorm::BlockNorm(const BatchNorm& op, std::optional<float> ceiling, Blocked tensor,
                     bool training, std::size_t first_parameter, WorkspaceLayout& saved)
    : op_(op),
      activation_{op.activation, op.relu || ceiling, ceiling.value_or(INFINITY)},
      tensor_(tensor),
      training_(training),
      first_(first_parameter),
      saved_offset_(saved.add(tensor.blocks() * Index{sizeof(NormBlock)})),
      count_(static_cast<double>(tensor.shape.n * tensor.shape.pixels())) {}

void BlockNorm::prepare_forward(const Operands& io, const SliceContext& slice, Index block,
                                std::span<const PlaneSums> planes) const {
  const std::size_t mean = first_ + BatchNorm::kMean;
  const std::size_t variance = first_ + BatchNorm::kVariance;
  NormBlock& norm = at(io, block) = {};
  const Range channels = tensor_.channels_of(block);
  for (Index c = channels.begin, lane = 0; c < channels.end; ++c, ++lane) {
    const Moments m = training_ ? merge(planes, lane)
                                : Moments{io.parameters[mean][c], io.parameters[variance][c]};
    if (training_) {
      const bool spread = count_ > 1;  // One value says nothing about a variance.
      io.sums[mean][c] = spread ? static_cast<float>(slice.share * m.mean) : 0;
      io.sums[variance][c] =
          spread ? static_cast<float>(slice.share * m.variance * count_ / (count_ - 1)) : 0;
    }
    const double inverse_stddev = 1 / std::sqrt(m.variance + op_.epsilon);
    norm.mean[lane] = static_cast<float>(m.mean);
    norm.inverse_stddev[lane] = static_cast<float>(inverse_stddev);
    norm.scale[lane] = static_cast<float>(io.parameters[first_][c] * inverse_stddev);
    norm.offset[lane] = io.parameters[first_ + 1][c];
  }
}

void BlockNorm::prepare_backward(const Operands& io, Index block,
                                 std::span<const PlaneSums> planes) const {
  NormBlock& norm = at(io, block);
  const Range channels = tensor_.channels_of(block);
  for (Index c = channels.begin, lane = 0; c < channels.end; ++c, ++lane) {
    const double inverse_stddev = norm.inverse_stddev[lane];
    const double offset_gradient = total(planes, &PlaneSums::first, lane);
    const double scale_gradient = total(planes, &PlaneSums::second, lane) * inverse_stddev;
    io.sums[first_ + 1][c] = static_cast<float>(offset_gradient);
    if (op_.learn_scale) io.sums[first_][c] = static_cast<float>(scale_gradient);
    norm.shift[lane] = static_cast<float>(offset_gradient / count_);
    norm.slope[lane] = static_cast<float>(scale_gradient * inverse_stddev / count_);
  }
}

// The variance is that within the planes plus that between their means.
BlockNorm::Moments BlockNorm::merge(std::span<const PlaneSums> planes, Index lane) const {
  const double mean = total(planes, &PlaneSums::first, lane) / static_cast<double>(planes.size());
  double squares = total(planes, &PlaneSums::second, lane);
  for (const PlaneSums& plane : planes) {
    const double distance = plane.first[lane] - mean;
    squares += distance * distance * static_cast<double>(tensor_.shape.pixels());
  }
  return {mean, squares / count_};
}

}  // namespace trainerd::inline kernels::cpu
