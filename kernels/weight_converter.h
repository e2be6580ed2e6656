// A GPU's convolutions and dense layers do not read the canonical fp32 weights. They read *working
// copies* in their own layout and precision, and cuDNN writes weight gradients that way too. A
// WeightConverter converts between the two for all layers of a plan.
#pragma once

#include <cstddef>
#include <optional>

#include "base/index.h"

namespace trainerd::inline kernels {

// The canonical weights are [count][channels / groups][cells].
struct FilterShape {
  Index count = 0;
  Index channels = 0;  // It counts the channels of all groups.
  Index cells = 1;
  Index groups = 1;
  Index fold = 1;     // It is the stride of a layer with Form::folds_pixels.
  Index columns = 1;  // Only such a layer needs the width of its window.

  constexpr Index canonical_size() const { return count * channels / groups * cells; }
};

// A kernel asks for a working copy of its first parameter with this.
struct WorkingWeights {
  FilterShape filters;
  Index bytes = 0;
  bool has_gradient = false;  // The kernel writes the gradient as a working copy too.
};

// This locates one layer's weights in a WeightMemory.
struct WeightPlaces {
  FilterShape filters;
  Index canonical = 0;  // It counts floats, in both the state and the sum.
  Index copy = 0;       // These two count bytes.
  std::optional<Index> gradient{};
};

struct WeightMemory {
  const float* state = nullptr;
  float* sum = nullptr;
  std::byte* copies = nullptr;
  std::byte* gradients = nullptr;
};

// Converting all layers in one launch is a candidate, like a Form.
enum class WeightLaunches { one_for_each_layer, one_for_all_layers };

class WeightConverter {
 public:
  virtual ~WeightConverter() = default;
  virtual void make_working_copies() const = 0;
  // This moves the gradients of a range of the converter's layers into the sum.
  virtual void make_gradients_canonical(Range layers) const = 0;
};

}  // namespace trainerd::inline kernels
