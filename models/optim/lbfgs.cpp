#include "models/optim/lbfgs.h"

#include <cmath>
#include <deque>

namespace trainerd::inline models {
namespace {

using Floats = std::vector<float>;

double dot_product(const Floats& a, const Floats& b) {
  const std::size_t count = a.size();
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_multiple(double factor, const Floats& term, Floats& total) {
  for (std::size_t i = 0; i < total.size(); ++i) total[i] += static_cast<float>(factor) * term[i];
}

// The last few steps, and how each changed the gradient, stand in for the inverse Hessian.
class CurvatureHistory {
 public:
  void add(Floats step, Floats change) {
    constexpr std::size_t kLength = 10;
    const double curvature = dot_product(step, change);
    if (!(curvature > 0)) return;
    if (pairs_.size() == kLength) pairs_.pop_front();
    pairs_.push_back({std::move(step), std::move(change), curvature});
  }

  // This is the two-loop recursion. A step goes against the result.
  Floats direction_for(Floats gradient) const {
    std::vector<double> factors(pairs_.size());
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      factors[i] = dot_product(pairs_[i].step, gradient) / pairs_[i].curvature;
      add_multiple(-factors[i], pairs_[i].change, gradient);
    }
    const double scale =
        pairs_.empty()
            ? 1 / std::max(std::sqrt(dot_product(gradient, gradient)), 1.0)
            : pairs_.back().curvature / dot_product(pairs_.back().change, pairs_.back().change);
    for (float& value : gradient) value *= static_cast<float>(scale);
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      const double back = dot_product(pairs_[i].change, gradient) / pairs_[i].curvature;
      add_multiple(factors[i] - back, pairs_[i].step, gradient);
    }
    return gradient;
  }

 private:
  struct Pair {
    Floats step;
    Floats change;
    double curvature;
  };

  std::deque<Pair> pairs_;
};

}  // namespace

void minimize(const Objective& objective, std::vector<float>& point) {
  constexpr int kMaxIterations = 200;
  constexpr double kShortestStep = 1e-6;
  constexpr double kSufficientDecrease = 1e-4;
  constexpr double kTolerance = 1e-5;
  constexpr int kSmallDecreasesInARow = 3;

  CurvatureHistory history;
  Floats gradient(point.size());
  double value = objective(point, gradient);
  for (int iteration = 0, small = 0; iteration < kMaxIterations && small < kSmallDecreasesInARow;
       ++iteration) {
    const Floats direction = history.direction_for(gradient);
    const double slope = dot_product(direction, gradient);
    Floats next;
    Floats next_gradient(point.size());
    double next_value = 0;
    for (double length = 1;; length /= 4) {
      if (length < kShortestStep) return;
      next = point;
      add_multiple(-length, direction, next);
      next_value = objective(next, next_gradient);
      if (next_value <= value - kSufficientDecrease * length * slope) break;
    }
    small = value - next_value <= kTolerance * value ? small + 1 : 0;
    Floats step = next;
    Floats change = next_gradient;
    add_multiple(-1, point, step);
    add_multiple(-1, gradient, change);
    history.add(std::move(step), std::move(change));
    point = std::move(next);
    gradient = std::move(next_gradient);
    value = next_value;
  }
}

}  // namespace trainerd::inline models
