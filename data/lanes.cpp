#include "data/lanes.h"

#include <set>

#include "base/random.h"

namespace trainerd {
namespace {

constexpr Index kLeastBlocks =
    16;  // In a stretch, or each epoch would repeat the last one's slices.

enum Draw : Index { kRotation, kRounds, kFirstStretch };

std::uint64_t key_for(std::uint64_t seed, Index epoch, Index lane, Index draw) {
  const RandomBlock block = random_block(seed, Purpose::lanes, epoch, lane, draw);
  return std::uint64_t{block[0]} << 32 | block[1];
}

// Of a lane's samples, those in its stretches before this one.
Index samples_before(Index stretch, Index samples) {
  return samples / LaneOrder::kStretches * stretch +
         std::min(stretch, samples % LaneOrder::kStretches);
}

Index length_of(Index stretch, Index samples) {
  return samples_before(stretch + 1, samples) - samples_before(stretch, samples);
}

}  // namespace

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

// Each stretch starts within a block, so that they do not all need a new one at the same step.
Index LaneOrder::within_stretch(Index position, Index length, std::uint64_t key) const {
  const Index block = std::clamp<Index>(length / kLeastBlocks, 1, block_length_);
  const Index blocks = length / block;
  position = (position + static_cast<Index>(key % length)) % length;
  if (position >= blocks * block) return position;
  return shuffled(position / block, blocks, key, 0) * block + position % block;
}

Index LaneOrder::at(Index epoch, Index place) const {
  const Index in_batch = place % epochs_.batch_size;
  const Index lane = in_batch / slice_size_;
  const Range slice = piece(lane, slice_size_, epochs_.batch_size);
  const Index in_lane = place / epochs_.batch_size * slice.size() + in_batch - slice.begin;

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

}  // namespace trainerd
