#include "models/graph/model.h"

#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "base/parallel.h"
#include "base/random.h"

namespace trainerd::inline models {
namespace {

// This draws normal values by Marsaglia's polar method.
void draw(const Init& init, std::uint64_t seed, Index tensor, Index first,
          std::span<float> values) {
  const double limit = init.kind == Init::Kind::truncated_normal ? 2 : HUGE_VAL;
  std::size_t filled = 0;
  const auto offer = [&](double normal) {
    if (filled < values.size() && std::abs(normal) <= limit) {
      values[filled++] = static_cast<float>(normal * init.value);
    }
  };
  for (Index attempt = 0; filled < values.size(); ++attempt) {
    const RandomBlock bits = random_block(seed, Purpose::weights, tensor, first, attempt);
    for (const std::size_t pair : {0, 2}) {
      const double x = 2 * to_unit_interval(bits[pair]) - 1;
      const double y = 2 * to_unit_interval(bits[pair + 1]) - 1;
      const double square = x * x + y * y;
      if (square >= 1) continue;
      const double factor = std::sqrt(-2 * std::log(square) / square);
      offer(x * factor);
      offer(y * factor);
    }
  }
}

}  // namespace

void initialize(const Model& model, std::uint64_t seed, std::span<float> state) {
  constexpr Index kValuesPerStream = 1024;
  for (Index index = 0; index < std::ssize(model.tensors); ++index) {
    const Parameter& tensor = model.tensors[index];
    const std::span<float> values = part(state, tensor.range());
    if (!tensor.values.empty()) {
      std::ranges::copy(tensor.values, values.begin());
      continue;
    }
    if (tensor.init.kind == Init::Kind::constant) {
      std::fill(values.begin(), values.end(), static_cast<float>(tensor.init.value));
      continue;
    }
    parallel_for(ceil_div(tensor.size(), kValuesPerStream), [&](Index stream) {
      draw(tensor.init, seed, index, stream,
           part(values, piece(stream, kValuesPerStream, tensor.size())));
    });
  }
}

}  // namespace trainerd::inline models
