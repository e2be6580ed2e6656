#include "kernels/cuda/offers.h"

#include "base/overloaded.h"
#include "kernels/cuda/conv_problem.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

// With fewer values a channel, a batch norm magnifies rounding so much that a trial cannot tell a
// right form from a wrong one.
bool has_many_rows(Shape shape) { return Nhwc{shape}.rows() >= 32; }

bool can_fold(const Conv& op, const KernelSpec& spec) {
  const Index stride = op.window.rows.stride;
  return spec.inputs[0].c <= kLanes / 2 && op.groups == 1 && !op.window.is_dilated() &&
         stride > 1 && stride == op.window.columns.stride && !spec.input_gradient;
}

// cuDNN has these patterns only in fp16 and with a plain ReLU. It reads the norm's parameters
// without padding, and must pad the image itself, because the norm would not keep our zeros.
bool can_normalize_input(const Conv& op, const KernelSpec& spec, Precision precision) {
  const Shape input = spec.inputs[0];
  const bool has_plain_relu = spec.form.input_norm->relu && !spec.form.input_ceiling;
  return precision == Precision::fp16 && has_plain_relu && op.groups == 1 && !op.bias &&
         has_many_rows(input) &&
         ConvProblem::of(op, input, {}, Direction::forward, precision, false).input == input;
}

bool offers_conv(const Conv& op, const KernelSpec& spec, const DeviceOptions& options) {
  const Form& form = spec.form;
  const bool sums_rows = op.bias || op.relu || form.input_norm || op.is_depthwise(spec.inputs[0]);
  if (form.totals_in_last_block && !(sums_rows && spec.training)) return false;
  if (op.is_depthwise(spec.inputs[0]))
    return !form.folds_pixels && !form.library_adds_bias && !form.writes_moments &&
           !form.input_norm;
  // NVIDIA does not promise that cuDNN's sums over a batch repeat bit for bit.
  const bool may_sum = spec.training && !options.deterministic && is_half(options.precision);
  return (!form.folds_pixels || can_fold(op, spec)) && (!form.library_adds_bias || op.bias) &&
         (!form.writes_moments ||
          (may_sum && !op.bias && !op.relu && has_many_rows(spec.output))) &&
         (!form.input_norm ||
          (spec.training && can_normalize_input(op, spec, options.precision))) &&
         (!form.differentiates_input_norm || may_sum);
}

bool offers_batch_norm(const KernelSpec& spec) {
  constexpr Index kMostCells = 255;  // One value of an argmax's byte has another use.
  const std::optional<Pool>& pool = spec.form.pool;
  if (pool && (spec.form.walks_backwards || pool->window.cells() > kMostCells)) return false;
  return spec.training && has_many_rows(spec.inputs[0]);
}

}  // namespace

bool offers(const KernelSpec& spec, const DeviceOptions& options) {
  const bool totals_nothing = spec.form.totals_in_last_block && !spec.training;
  const Overloaded decide{[&](const Conv& op) { return offers_conv(op, spec, options); },
                          [&](const BatchNorm& /*op*/) { return offers_batch_norm(spec); },
                          [&](const TokenDense& op) { return op.bias && !totals_nothing; },
                          [&](const LayerNorm& /*op*/) { return !totals_nothing; },
                          [](const auto& /*op*/) { return false; }};
  return std::visit(decide, spec.op);
}

}  // namespace trainerd::inline kernels::cuda
