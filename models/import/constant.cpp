#include "models/import/constant.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace trainerd::importer {
namespace {

constexpr Index kMaxConstantSize = 1 << 22;

Index checked_size(const Dims& dims) {
  const Index size = size_of(dims);
  if (size > kMaxConstantSize)
    throw BadInput("a constant may have {} values, not {}", kMaxConstantSize, text_of(dims));
  return size;
}

}  // namespace

Constant::Constant(Dims dims, Kind kind, const std::function<double(Index)>& element)
    : dims_(std::move(dims)), kind_(kind) {
  std::vector<double> values(checked_size(dims_));
  for (Index index = 0; index < std::ssize(values); ++index) {
    const double value = element(index);
    values[index] = kind == Kind::real      ? value
                    : kind == Kind::integer ? std::trunc(value)
                                            : static_cast<double>(value != 0);
  }
  values_ = std::make_shared<const std::vector<double>>(std::move(values));
}

Constant::Constant(const OnnxTensor& tensor)
    : dims_(tensor.dims),
      kind_(tensor.is_float()              ? Kind::real
            : is_boolean_type(tensor.type) ? Kind::boolean
                                           : Kind::integer) {
  checked_size(dims_);
  values_ = std::make_shared<const std::vector<double>>(tensor.numbers());
}

Constant Constant::filled(Dims dims, double value, Kind kind) {
  return {std::move(dims), kind, [&](Index /*index*/) { return value; }};
}

Constant Constant::list(const Dims& integers) {
  return {{std::ssize(integers)}, Kind::integer, [&](Index index) {
            return static_cast<double>(integers[index]);
          }};
}

Dims Constant::integers() const {
  Dims numbers(size());
  std::ranges::transform(values(), numbers.begin(), to_index);
  return numbers;
}

bool Constant::is_uniform() const {
  return size() > 0 && std::ranges::count(values(), values()[0]) == size();
}

Constant Constant::reshaped(Dims dims) const {
  ensure(size_of(dims) == size(), "a reshape keeps the number of values");
  Constant result = *this;
  result.dims_ = std::move(dims);
  result.buffer_name.clear();
  return result;
}

Constant Constant::strided(Dims dims, const Dims& strides, Index offset) const {
  const auto element = [&](Index index) {
    Index source = offset;
    for (Index axis = std::ssize(dims) - 1; axis >= 0; --axis) {
      source += index % dims[axis] * strides[axis];
      index /= dims[axis];
    }
    return values()[source];
  };
  return {dims, kind_, element};
}

Constant Constant::expanded(const Dims& dims) const {
  if (dims == dims_) return reshaped(dims);
  Dims strides = strides_of(dims_);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (dims_[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), dims.size() - strides.size(), 0);
  return strided(dims, strides);
}

Dims strides_of(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (Index axis = std::ssize(dims) - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

Dims broadcast(const Dims& first, const Dims& second) {
  Dims result = first.size() < second.size() ? second : first;
  const Dims& shorter = first.size() < second.size() ? first : second;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    Index& dim = result[result.size() - shorter.size() + axis];
    if (dim == 1) dim = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != dim)
      throw BadInput("the shapes {} and {} do not broadcast", text_of(first), text_of(second));
  }
  size_of(result);
  return result;
}

}  // namespace trainerd::importer
