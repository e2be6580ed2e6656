#pragma once

#include <cstdint>

namespace trainerd {

// What a sample should be classified as: an amount of probability for each class. The loss is the
// cross-entropy with it. The amounts need not add up to 1, which is how a class gets its weight.
struct Target {
  std::int32_t label = 0;  // Accuracy goes by this one.
  float amount = 1;
  std::int32_t other_label = 0;  // Of a sample that was mixed in.
  float other_amount = 0;
  float spread = 0;  // Shared evenly by all classes.

  // Fills the place of a sample that could not be read, and counts for nothing.
  static constexpr Target none() { return {.amount = 0}; }

  constexpr float total() const { return amount + other_amount + spread; }
  constexpr float amount_of(int class_index, int classes) const {
    return (class_index == label ? amount : 0) + (class_index == other_label ? other_amount : 0) +
           spread / static_cast<float>(classes);
  }
};

}  // namespace trainerd
