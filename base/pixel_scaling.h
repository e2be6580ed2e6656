#pragma once

#include "base/index.h"

namespace trainerd {

// A model sees `pixel * scale + offset`, for pixels from 0 to 255. A fourth channel goes as the
// third.
struct PixelScaling {
  struct Line {
    float scale = 1;
    float offset = 0;
    bool operator==(const Line&) const = default;
  };

  Line red;  // Or grey.
  Line green;
  Line blue;

  static constexpr PixelScaling uniform(float scale, float offset) {
    return {{scale, offset}, {scale, offset}, {scale, offset}};
  }
  constexpr Line of(Index channel) const {
    return channel == 0 ? red : channel == 1 ? green : blue;
  }
  bool is_uniform() const { return red == green && red == blue; }
};

}  // namespace trainerd
