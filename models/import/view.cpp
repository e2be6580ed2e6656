#include "models/import/view.h"

#include <algorithm>
#include <functional>

#include "models/import/constant.h"

namespace trainerd::importer {
namespace {

// This replaces factors[index] with two, of which the outer has `size`.
bool split_factor(Factors& factors, std::size_t index, Index size) {
  const Factor whole = factors[index];
  if (whole.is_batch() || whole.size % size != 0) return false;
  const Index inner = whole.size / size;
  factors[index] = {inner, whole.stride};
  factors.insert(factors.begin() + index, {size, whole.stride * inner});
  return true;
}

}  // namespace

View View::contiguous(LayerId layer, const Dims& dims) {
  View view{layer, {}};
  const Dims strides = strides_of(dims);
  for (std::size_t axis = 0; axis < dims.size(); ++axis)
    view.axes.push_back(factor(dims[axis], strides[axis]));
  return view;
}

Dims View::dims() const {
  Dims sizes(axes.size());
  std::ranges::transform(axes, sizes.begin(), product);
  return sizes;
}

Factors View::flat(Range range) const {
  Factors all;
  for (Index axis = range.begin; axis < range.end; ++axis) all = all + axes[axis];
  return all;
}

View View::expanded(const Dims& dims) const {
  View result = *this;
  result.axes.insert(result.axes.begin(), dims.size() - axes.size(), {});
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (result.axes[axis].empty()) result.axes[axis] = factor(dims[axis], Factor::kRepeated);
  }
  return result;
}

View View::of_copy(LayerId copy, const Factors& order) const {
  View result = of(copy);
  for (Factors& axis : result.axes) {
    for (Factor& own : axis) {
      const auto place = std::ranges::find(order, own);
      if (own.is_stored() && place != order.end()) own.stride = product({place + 1, order.end()});
    }
  }
  return result;
}

Factors factor(Index size, Index stride) { return size == 1 ? Factors() : Factors{{size, stride}}; }

Factors operator+(Factors first, const Factors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Index product(const Factors& factors) {
  Index size = 1;
  for (const Factor& one : factors) size *= one.size;
  return size;
}

bool has_batch(const Factors& factors) { return std::ranges::any_of(factors, &Factor::is_batch); }

Factors in_stored_order(Factors factors) {
  std::erase_if(factors, [](const Factor& one) { return !one.is_stored(); });
  std::ranges::sort(factors, std::greater(), &Factor::stride);
  return factors;
}

Factors merged(const Factors& factors) {
  Factors result;
  for (const Factor& next : factors) {
    if (!result.empty() && !next.is_batch() && result.back().stride == next.size * next.stride) {
      result.back() = {result.back().size * next.size, next.stride};
    } else {
      result.push_back(next);
    }
  }
  return result;
}

std::optional<std::vector<Factors>> grouped(const Factors& factors, const Dims& dims) {
  Factors rest = merged(factors);
  std::vector<Factors> axes;
  std::size_t next = 0;
  for (Index left : dims) {
    Factors& axis = axes.emplace_back();
    for (; left > 1; ++next) {
      if (rest[next].size > left && !split_factor(rest, next, left)) return std::nullopt;
      if (left % rest[next].size != 0) return std::nullopt;
      left /= rest[next].size;
      axis.push_back(rest[next]);
    }
  }
  return axes;
}

bool align(Factors& first, Factors& second) {
  first = merged(first);
  second = merged(second);
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (first[i].size > second[i].size && !split_factor(first, i, second[i].size)) return false;
    if (first[i].size < second[i].size && !split_factor(second, i, first[i].size)) return false;
  }
  return true;
}

}  // namespace trainerd::importer
