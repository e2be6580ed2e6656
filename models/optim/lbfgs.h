// L-BFGS minimizes a smooth function from its gradients, like torch.optim.LBFGS. It has no learning
// rate to choose, which suits a convex problem that is small enough to evaluate whole.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace trainerd::inline models {

// An Objective returns the function's value at `point`, and writes its gradient.
using Objective = std::function<double(std::span<const float> point, std::span<float> gradient)>;

// This moves `point` downhill until the value has all but stopped falling.
void minimize(const Objective& objective, std::vector<float>& point);

}  // namespace trainerd::inline models
