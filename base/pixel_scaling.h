// PixelScaling is the input normalization. The model sees `pixel * scale + offset` for each pixel
// value from 0 to 255. A fourth channel is scaled like the third.
#pragma once

#include "base/index.h"

namespace trainerd {

struct PixelScaling {
  struct Line {
    float scale = 1;
    float offset = 0;
    bool operator==(const Line&) const = default;
  };

  Line red;  // A grey image uses this one.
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
