// A Target is one sample's soft label, which gives an amount of probability to each class. The loss
// is the cross-entropy against it. The amounts need not sum to 1, which is how class weights work.
//
// For tags and measurements, the labels name rows of a TargetTable, which the amounts blend.
#pragma once

#include <cstdint>

namespace trainerd {

struct Target {
  std::int32_t label = 0;  // Accuracy is measured against this label.
  float amount = 1;
  std::int32_t other_label = 0;  // This is the second label of mixup or CutMix.
  float other_amount = 0;
  float spread = 0;  // Label smoothing shares this amount evenly among all classes.

  // A sample that could not be read gets this target, which adds nothing to the loss.
  static constexpr Target none() { return {.amount = 0}; }

  constexpr float total() const { return amount + other_amount + spread; }
  // This returns total() times the wanted output, given that output in the two labels' rows.
  constexpr float blend(float own, float other) const {
    return amount * own + other_amount * other + spread / 2;
  }
  constexpr float amount_of(int class_index, int classes) const {
    return (class_index == label ? amount : 0) + (class_index == other_label ? other_amount : 0) +
           spread / static_cast<float>(classes);
  }
};

}  // namespace trainerd
