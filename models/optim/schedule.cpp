#include "models/optim/schedule.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline models {

Schedule Schedule::piecewise(std::string_view text) {
  std::vector<double> numbers;
  for (const std::string& word : split(text, ';')) {
    const auto number = parse_number<double>(trim(word));
    if (!number || !std::isfinite(*number) || *number < 0) {
      throw BadInput("'{}' is not a learning rate or an epoch", word);
    }
    numbers.push_back(*number);
  }
  if (numbers.size() % 2 == 0) throw BadInput("it must start and end with a rate");
  Schedule schedule{.initial_rate = numbers[0]};
  double previous = 0;
  for (std::size_t i = 1; i < numbers.size(); i += 2) {
    if (numbers[i] <= previous) throw BadInput("epoch {} must be above {}", numbers[i], previous);
    schedule.pieces.push_back({previous = numbers[i], numbers[i + 1]});
  }
  return schedule;
}

double Schedule::rate_at(Index step, Index steps_per_epoch, Index total_steps) const {
  const auto steps_in = [&](double epochs) {
    return std::floor(epochs * static_cast<double>(steps_per_epoch));
  };
  const auto now = static_cast<double>(step);
  const double warmup = steps_in(warmup_epochs);
  if (now < warmup) return initial_rate * now / warmup;

  if (cosine) {
    const double progress =
        (now - warmup) / std::max(static_cast<double>(total_steps) - warmup, 1.0);
    const double height = (1 + std::cos(std::numbers::pi * progress)) / 2;
    return minimum_rate + (initial_rate - minimum_rate) * height;
  }
  if (epochs_per_decay > 0) {
    const double decays = std::floor(now / std::max(steps_in(epochs_per_decay), 1.0));
    return std::max(initial_rate * std::pow(decay_factor, decays), minimum_rate);
  }
  double rate = initial_rate;
  for (const Piece& piece : pieces) {
    if (now >= steps_in(piece.first_epoch)) rate = piece.rate;
  }
  return rate;
}

}  // namespace trainerd::inline models
