// These functions say how much a metric would vary on other images from the same source.
#pragma once

#include "models/task/task.h"

namespace trainerd::inline models {

// This is Wilson's interval for a proportion, which stays sound near 0% and 100%.
Interval wilson_interval(double successes, double trials);

// `metric` gets the number of times that each sample counts. The result is empty for outputs so
// many that resampling them would be slow. Their interval would be narrow anyway.
std::optional<Interval> bootstrap_interval(
    const LabeledLogits& outputs, const std::function<double(std::span<const int> counts)>& metric);

}  // namespace trainerd::inline models
