#include "kernels/cuda/conv_problem.h"

#include <fmt/core.h>

#include <utility>

namespace trainerd::inline kernels::cuda {
namespace {

bool has_plain_padding(const WindowAxis& axis) {
  return axis.pad_before == axis.pad_after && axis.pad_before < axis.span();
}

ConvFusion fusion_of(const Conv& op, const Form& form, Direction direction) {
  if (direction == Direction::input_gradient) return {.input_norm = form.differentiates_input_norm};
  if (direction == Direction::weight_gradient) return {.input_norm = form.input_norm.has_value()};
  // cuDNN has no engine that normalizes its input without also writing its output's moments.
  return {form.library_adds_bias, form.library_adds_bias && op.relu,
          form.writes_moments || form.input_norm, form.input_norm.has_value()};
}

}  // namespace

ConvProblem ConvProblem::of(const Conv& op, Shape input, const Form& form, Direction direction,
                            Precision precision, bool deterministic) {
  const Shape output = output_shape(op, {&input, 1});
  const Filters filters{{op.filters, input.c, op.window.cells(), op.groups}};
  Window window = op.window;
  if (form.folds_pixels) {
    const Index fold = window.rows.stride;
    window = {{ceil_div(window.rows.size, fold)}, {ceil_div(window.columns.size, fold)}};
    input = {input.n, input.c * fold * fold, output.h + window.rows.size - 1,
             output.w + window.columns.size - 1};
  } else if (!has_plain_padding(window.rows) || !has_plain_padding(window.columns)) {
    input.h += std::exchange(window.rows.pad_before, 0) + std::exchange(window.rows.pad_after, 0);
    input.w +=
        std::exchange(window.columns.pad_before, 0) + std::exchange(window.columns.pad_after, 0);
  }
  return {.direction = direction,
          .precision = precision,
          .deterministic = deterministic,
          .input = Nhwc{input}.padded(),
          .output = Nhwc{output}.padded(),
          .window = window,
          .groups = op.groups / filters.merged_groups(),
          .fusion = fusion_of(op, form, direction)};
}

ConvTensor ConvProblem::result() const {
  constexpr std::array kResults{ConvTensor::output, ConvTensor::input, ConvTensor::weights};
  return kResults[static_cast<int>(direction)];
}

std::vector<ConvTensor> ConvProblem::tensors() const {
  std::vector<ConvTensor> roles;
  const auto add = [&](ConvTensor first, ConvTensor last) {
    for (int role = static_cast<int>(first); role <= static_cast<int>(last); ++role)
      roles.push_back(static_cast<ConvTensor>(role));
  };
  add(ConvTensor::input, fusion.bias ? ConvTensor::bias : ConvTensor::output);
  if (fusion.moments) add(ConvTensor::sums, ConvTensor::square_sums);
  if (fusion.input_norm && direction == Direction::input_gradient) {
    add(ConvTensor::norm_input, ConvTensor::gradient_offset);
  } else if (fusion.input_norm) {
    add(ConvTensor::scale, ConvTensor::shift);
  }
  return roles;
}

ConvProblem::Tensor ConvProblem::tensor(ConvTensor role) const {
  if (role == ConvTensor::input || role == ConvTensor::norm_input) return {input, precision};
  if (role == ConvTensor::output) return {output, precision};
  // cuDNN infers the groups from the weights' channels.
  if (role == ConvTensor::weights)
    return {{output.c, input.c / groups, window.rows.size, window.columns.size}, precision};
  const bool is_in_precision =
      role == ConvTensor::bias || role == ConvTensor::scale || role == ConvTensor::shift;
  return {{1, role <= ConvTensor::square_sums ? output.c : input.c},
          is_in_precision ? precision : Precision::fp32};
}

// Engines ask for fp32 partial sums of the weights. Those without Tensor Cores work in NCHW, and
// also ask for a transposed copy of the operands.
Index ConvProblem::workspace_bytes() const {
  constexpr Index kLeastBytes = Index{4} << 20;
  constexpr Index kMaxHalfBytes = Index{512} << 20;
  const Index operands = (input.size() + output.size()) * value_bytes(precision);
  const Index partial_sums = 8 * tensor(ConvTensor::weights).shape.size() * kFloatBytes;
  const Index wanted = kLeastBytes + operands + partial_sums;
  return is_half(precision) ? std::min(wanted, kMaxHalfBytes) : wanted;
}

std::string ConvProblem::name() const {
  constexpr std::array kDirections{"forward", "input-gradient", "weight-gradient"};
  const auto axis = [](const WindowAxis& s) {
    return fmt::format("{}s{}p{}d{}", s.size, s.stride, s.pad_before, s.dilation);
  };
  return fmt::format("{}-{}-{}x{}x{}x{}-to-{}-by-{}x{}-g{}{}{}{}{}",
                     kDirections[static_cast<int>(direction)], name_of(precision), input.n, input.c,
                     input.h, input.w, output.c, axis(window.rows), axis(window.columns), groups,
                     fusion.input_norm ? "+norm" : "", fusion.bias ? "+bias" : "",
                     fusion.relu ? "+relu" : "", fusion.moments ? "+moments" : "");
}

}  // namespace trainerd::inline kernels::cuda
