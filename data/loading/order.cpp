#include "data/loading/order.h"

#include <bit>
#include <cmath>
#include <set>

#include "base/random.h"

namespace trainerd::inline data {
namespace {

// With fewer blocks in a stretch, each epoch would repeat the slices of the one before.
constexpr Index kMinBlocks = 16;

enum Draw : Index { kRotation, kRounds, kFirstStretch };

std::uint64_t key_for(std::uint64_t seed, Index epoch, Index lane, Index draw) {
  const RandomBlock block = random_block(seed, Purpose::lanes, epoch, lane, draw);
  return std::uint64_t{block[0]} << 32 | block[1];
}

// This counts how many of a lane's `samples` are in its stretches before `stretch`.
Index samples_before(Index stretch, Index samples) {
  return samples / LaneOrder::kStretches * stretch +
         std::min(stretch, samples % LaneOrder::kStretches);
}

Index length_of(Index stretch, Index samples) {
  return samples_before(stretch + 1, samples) - samples_before(stretch, samples);
}

}  // namespace

// A Feistel network permutes the numbers of an even bit length. Repeating it until the result is
// below `size` (cycle walking) turns that into a permutation of the shorter range.
Index shuffled(Index position, Index size, std::uint64_t seed, Index epoch) {
  constexpr int kRounds = 6;
  constexpr int kMinHalfBits = 4;  // Narrower halves mix poorly.
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
  const int half_bits = std::max((bits + 1) / 2, kMinHalfBits);
  const Index mask = (Index{1} << half_bits) - 1;
  do {
    Index left = position >> half_bits;
    Index right = position & mask;
    for (int round = 0; round < kRounds; ++round) {
      left ^= random_block(seed, Purpose::order, epoch, round, right)[0] & mask;
      std::swap(left, right);
    }
    position = left << half_bits | right;
  } while (position >= size);
  return position;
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

LaneOrder::LaneOrder(Epochs epochs, Index slice_size, Index block_length, std::uint64_t seed)
    : epochs_(epochs), slice_size_(slice_size), block_length_(block_length), seed_(seed) {
  const Index lanes = ceil_div(epochs.batch_size, slice_size);
  const Index last_of_epoch = epochs.samples % epochs.batch_size / slice_size;
  Index begin = 0;
  for (const Index end : std::set{last_of_epoch, last_of_epoch + 1, lanes - 1, lanes}) {
    equal_lanes_.push_back({begin, end});
    begin = end;
  }
}

Index LaneOrder::samples_of(Index lane) const {
  const Range slice = piece(lane, slice_size_, epochs_.batch_size);
  const Index last_batch = epochs_.samples % epochs_.batch_size;
  return epochs_.samples / epochs_.batch_size * slice.size() +
         std::clamp<Index>(last_batch - slice.begin, 0, slice.size());
}

Index LaneOrder::start_of(Index lane, Index stretch) const {
  Index start = 0;
  for (const Range lanes : equal_lanes_) {
    const Index samples = samples_of(lanes.begin);
    const Index earlier = std::clamp<Index>(lane - lanes.begin, 0, lanes.size());
    start +=
        lanes.size() * samples_before(stretch, samples) + earlier * length_of(stretch, samples);
  }
  return start;
}

// Stretches start at random offsets, so that they do not all need a new block in the same step.
Index LaneOrder::within_stretch(Index position, Index length, std::uint64_t key) const {
  const Index block = std::clamp<Index>(length / kMinBlocks, 1, block_length_);
  const Index blocks = length / block;
  position = (position + static_cast<Index>(key % length)) % length;
  if (position >= blocks * block) return position;
  return shuffled(position / block, blocks, key, 0) * block + position % block;
}

Index LaneOrder::at(Index epoch, Index position) const {
  const Index in_batch = position % epochs_.batch_size;
  const Index lane = in_batch / slice_size_;
  const Range slice = piece(lane, slice_size_, epochs_.batch_size);
  const Index in_lane = position / epochs_.batch_size * slice.size() + in_batch - slice.begin;

  const Index samples = samples_of(lane);
  const Index round = in_lane / kStretches;
  const Index stretch = shuffled(in_lane % kStretches, piece(round, kStretches, samples).size(),
                                 key_for(seed_, epoch, lane, kRounds), round);
  const Index in_row = start_of(lane, stretch) +
                       within_stretch(round, length_of(stretch, samples),
                                      key_for(seed_, epoch, lane, kFirstStretch + stretch));
  const auto rotation = static_cast<Index>(key_for(seed_, epoch, 0, kRotation) % epochs_.samples);
  return (in_row + rotation) % epochs_.samples;
}

}  // namespace trainerd::inline data
