// These ops do arithmetic on constants, such as the shapes that a Reshape is given.

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "models/import/ops.h"

namespace trainerd::importer {
namespace {

Constant each(const Constant& x, Constant::Kind kind, double (*function)(double)) {
  return {x.dims(), kind, [&](Index index) { return function(x.values()[index]); }};
}

Operand unary(const Call& call, double (*function)(double)) {
  const Constant x = call.constant(0);
  return each(x, x.kind(), function);
}

template <class Function>
Operand binary(const Call& call, Function function) {
  if (call.inputs.size() != 2) throw BadInput("trainerd has this op only with two inputs");
  const Dims dims = broadcast(call.dims(0), call.dims(1));
  const Constant first = call.constant(0).expanded(dims);
  const Constant second = call.constant(1).expanded(dims);
  constexpr bool kCompares = std::is_same_v<decltype(function(0.0, 0.0)), bool>;
  return Constant(dims, kCompares ? Constant::Kind::boolean : first.kind(), [&](Index index) {
    return static_cast<double>(function(first.values()[index], second.values()[index]));
  });
}

template <class Function>
Operand binary(const Call& call) {
  return binary(call, Function());
}

Operand modulo(const Call& call) {
  const bool follows_dividend = call.node.integer("fmod", 0) != 0;
  return binary(call, [&](double a, double b) {
    return follows_dividend ? std::fmod(a, b) : a - b * std::floor(a / b);
  });
}

Operand where_of_constants(const Call& call) {
  const Dims dims = broadcast(call.dims(0), broadcast(call.dims(1), call.dims(2)));
  const Constant condition = call.constant(0).expanded(dims);
  const Constant chosen = call.constant(1).expanded(dims);
  const Constant other = call.constant(2).expanded(dims);
  return Constant(dims, chosen.kind(), [&](Index index) {
    return (condition.values()[index] != 0 ? chosen : other).values()[index];
  });
}

Operand clip_constant(const Call& call) {
  const Constant x = call.constant(0);
  const double least = call.scalar(1, "min", -HUGE_VAL);
  const double most = call.scalar(2, "max", HUGE_VAL);
  return Constant(x.dims(), x.kind(),
                  [&](Index index) { return std::min(std::max(x.values()[index], least), most); });
}

Operand literal(const Call& call) {
  for (const auto& [name, attribute] : call.node.attributes) {
    if (name == "value" && attribute.tensor) return Constant(*attribute.tensor);
    const bool is_integer = name.starts_with("value_int");
    if (!is_integer && !name.starts_with("value_float")) continue;
    const std::vector<double>& numbers = attribute.numbers;
    const bool is_list = name.ends_with('s') || numbers.size() != 1;
    return Constant(is_list ? Dims{std::ssize(numbers)} : Dims(),
                    is_integer ? Constant::Kind::integer : Constant::Kind::real,
                    [&](Index index) { return numbers[index]; });
  }
  throw BadInput("its value is not a tensor or a list of numbers");
}

Operand constant_of_shape(const Call& call) {
  const Dims dims = call.constant(0).integers();
  if (!call.node.has("value")) return Constant::filled(dims, 0);
  const auto value = std::get<Constant>(literal(call));
  if (value.size() != 1) throw BadInput("its `value` must be one number");
  return Constant::filled(dims, value.values()[0], value.kind());
}

Operand range(const Call& call) {
  const double start = call.scalar(0);
  const double step = call.scalar(2);
  const Index count = std::max<Index>(to_index(std::ceil((call.scalar(1) - start) / step)), 0);
  return Constant({count}, call.constant(0).kind(),
                  [&](Index index) { return start + static_cast<double>(index) * step; });
}

Operand product_of_list(const Call& call) {
  const Constant list = call.constant(0);
  if (list.dims().size() != 1) throw BadInput("trainerd has this op only for a list of numbers");
  double result = 1;
  for (const double value : list.values()) result *= value;
  return Constant::filled(Dims(call.node.integer("keepdims", 1) != 0 ? 1 : 0, 1), result,
                          list.kind());
}

}  // namespace

const OpTable& constant_ops() {
  // clang-format off
  static const OpTable table{
      {"Constant", literal},
      {"ConstantOfShape", constant_of_shape},
      {"Range", range},
      {"ReduceProd", product_of_list},
      {"Where", where_of_constants},
      {"Clip", clip_constant},
      {"Mod", modulo},
      {"Add", binary<std::plus<>>},
      {"Sub", binary<std::minus<>>},
      {"Mul", binary<std::multiplies<>>},
      {"Div", binary<std::divides<>>},
      {"Equal", binary<std::equal_to<>>},
      {"Less", binary<std::less<>>},
      {"LessOrEqual", binary<std::less_equal<>>},
      {"Greater", binary<std::greater<>>},
      {"GreaterOrEqual", binary<std::greater_equal<>>},
      {"And", binary<std::logical_and<>>},
      {"Or", binary<std::logical_or<>>},
      {"Pow", [](const Call& c) { return binary(c, [](double a, double b) { return std::pow(a, b); }); }},
      {"Min", [](const Call& c) { return binary(c, [](double a, double b) { return std::min(a, b); }); }},
      {"Max", [](const Call& c) { return binary(c, [](double a, double b) { return std::max(a, b); }); }},
      {"Not", [](const Call& c) { return unary(c, [](double x) { return x == 0 ? 1.0 : 0.0; }); }},
      {"Neg", [](const Call& c) { return unary(c, [](double x) { return -x; }); }},
      {"Reciprocal", [](const Call& c) { return unary(c, [](double x) { return 1 / x; }); }},
      {"Abs", [](const Call& c) { return unary(c, std::fabs); }},
      {"Sqrt", [](const Call& c) { return unary(c, std::sqrt); }},
      {"Floor", [](const Call& c) { return unary(c, std::floor); }},
      {"Ceil", [](const Call& c) { return unary(c, std::ceil); }},
      {"Exp", [](const Call& c) { return unary(c, std::exp); }},
      {"Log", [](const Call& c) { return unary(c, std::log); }},
      {"Sin", [](const Call& c) { return unary(c, std::sin); }},
      {"Cos", [](const Call& c) { return unary(c, std::cos); }},
  };
  // clang-format on
  return table;
}

}  // namespace trainerd::importer
