// A StridedView says where each element of a reshaped, transposed or sliced sample comes from, as
// torch.as_strided does. No two elements come from the same place.
#pragma once

#include "base/index.h"

namespace trainerd::inline kernels {

struct StridedView {
  static constexpr int kMaxAxes = 8;

  struct Axis {
    Index size = 1;
    Index stride = 0;
  };

  Index offset = 0;
  int rank = 0;
  Axis axes[kMaxAxes]{};  // NOLINT(modernize-avoid-c-arrays): GPU kernels index it.

  // This maps a logical index in the output's sample to one in the input's.
  constexpr Index source_of(Index index) const {
    Index source = offset;
    for (int axis = rank - 1; axis >= 0; --axis) {
      source += index % axes[axis].size * axes[axis].stride;
      index /= axes[axis].size;
    }
    return source;
  }
};

}  // namespace trainerd::inline kernels
