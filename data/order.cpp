#include "data/order.h"

#include <bit>
#include <cmath>

#include "base/random.h"

namespace trainerd {

// A Feistel network permutes the numbers of an even bit length. Walking its cycle until it comes
// back below `size` makes that a permutation of the shorter range.
Index shuffled(Index place, Index size, std::uint64_t seed, Index epoch) {
  constexpr int kRounds = 6;
  constexpr int kFewestHalfBits = 4;  // Narrower halves mix poorly.
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
  const int half_bits = std::max((bits + 1) / 2, kFewestHalfBits);
  const Index mask = (Index{1} << half_bits) - 1;
  do {
    Index left = place >> half_bits;
    Index right = place & mask;
    for (int round = 0; round < kRounds; ++round) {
      left ^= random_block(seed, Purpose::order, epoch, round, right)[0] & mask;
      std::swap(left, right);
    }
    place = left << half_bits | right;
  } while (place >= size);
  return place;
}

Position Epochs::after(const Position& at) const {
  const Index end = batch_at(at).end;
  if (end == samples) return {at.step + 1, at.epoch + 1, 0};
  return {at.step + 1, at.epoch, end};
}

Index Epochs::steps_until(const Position& at, double epochs) const {
  // Rounding to whole samples keeps 0.1 epochs of 60,000 from becoming 6,001 samples.
  const Index total = std::max<Index>(std::llround(epochs * static_cast<double>(samples)), 1);
  const Index last_epoch = total / samples;
  const Index rest = total % samples;
  if (last_epoch <= at.epoch) {
    const Index ahead = (last_epoch - at.epoch) * samples + rest - at.offset;
    return ahead > 0 ? ceil_div(ahead, batch_size) : ahead / batch_size;
  }
  return ceil_div(samples - at.offset, batch_size) + (last_epoch - at.epoch - 1) * steps() +
         ceil_div(rest, batch_size);
}

}  // namespace trainerd
