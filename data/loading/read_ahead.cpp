#include "data/loading/read_ahead.h"

#include "data/storage/storage.h"

namespace trainerd::inline data {

constexpr int kThreads = 32;  // This many parallel reads hide a file server's latency.
constexpr Index kMaxEntries = 1 << 16;
constexpr Index kMaxReadBytes = 2 << 20;
constexpr Index kFirstHorizonBytes = 32 << 20;

ReadAhead::ReadAhead(SharedDataset dataset, BatchSampler sampler, Index max_bytes)
    : dataset_(std::move(dataset)),
      sampler_(std::move(sampler)),
      max_bytes_(max_bytes),
      horizon_bytes_(std::min(kFirstHorizonBytes, max_bytes)),
      pool_(kThreads) {
  if (dataset_->storage() != nullptr) look_ahead();
}

void ReadAhead::look_ahead() {
  const Index max_entries = std::min(kMaxEntries, 2 * dataset_->size());
  const auto has_room = [&] {
    return bytes() + bytes() / std::ssize(slices_) <= horizon_bytes_ &&
           std::ssize(entries_) < max_entries;
  };
  while (slices_.size() < 2 || has_room()) {
    std::optional<SliceRequest> slice = sampler_();
    if (!slice) break;
    for (const Index sample : slice->samples) {
      const Index stored = dataset_->stored_bytes(sample);
      Entry& entry = entries_.emplace_back(Entry{slice->epoch * dataset_->size() + sample, stored});
      known_bytes_ += stored;
      unsized_ += stored == 0 ? 1 : 0;
      unread_[entry.key] = &entry;
    }
    slices_.push_back(std::move(*slice));
  }
  if (slices_.empty()) return;
  // Fewer entries remain near the sampler's end, but reads must start just as early. A slice's
  // reads always start at least one step before it is needed.
  const Index fitting = std::ssize(entries_) * horizon_bytes_ / std::max(bytes(), horizon_bytes_);
  const Index lead = has_room() ? fitting : fitting / 4;
  const Index due = std::clamp(2 * std::ssize(slices_.front().samples), lead, std::ssize(entries_));
  for (; started_ < due; ++started_) {
    if (!entries_[started_].read) start_read(entries_[started_].key);
  }
}

void ReadAhead::start_read(Index key) {
  const Index base = key - key % dataset_->size();
  Range samples{key - base, key - base + 1};
  Index bytes = unread_.at(key)->bytes;
  const auto joins = [&](Index sample, Index later) {
    if (sample < 0 || sample == dataset_->size()) return false;
    const auto found = unread_.find(base + sample);
    if (found == unread_.end()) return false;
    const Index more =
        dataset_->gap(later - 1, later).value_or(kMaxReadBytes) + found->second->bytes;
    if (bytes + more >= kMaxReadBytes) return false;
    bytes += more;
    return true;
  };
  while (joins(samples.end, samples.end)) ++samples.end;
  while (joins(samples.begin - 1, samples.begin)) --samples.begin;

  const auto read = std::make_shared<Read>();
  std::vector<Index> indices;
  for (Index sample = samples.begin; sample < samples.end; ++sample) {
    Entry& entry = *unread_.extract(base + sample).mapped();
    entry.read = read;
    entry.index_in_read = std::ssize(indices);
    indices.push_back(sample);
  }
  read->pending = pool_.start([dataset = dataset_, indices] { return dataset->read(indices); });
}

std::optional<ReadAhead::Slice> ReadAhead::take() {
  if (dataset_->storage() == nullptr) {
    std::optional<SliceRequest> request = sampler_();
    return request ? std::optional(Slice{std::move(*request), {}}) : std::nullopt;
  }
  if (slices_.empty()) return std::nullopt;
  Slice slice{std::move(slices_.front()), {}};
  slices_.pop_front();
  const Index count = std::ssize(slice.request.samples);
  Index bytes = 0;
  for (Index n = 0; n < count; ++n, entries_.pop_front()) {
    const Entry& entry = entries_.front();
    Read& read = *entry.read;
    if (read.pending.valid()) read.images = dataset_->storage()->await(read.pending);
    bytes +=
        std::ssize(slice.images.emplace_back(std::move(read.images[entry.index_in_read])).bytes);
    known_bytes_ -= entry.bytes;
    unsized_ -= entry.bytes == 0 ? 1 : 0;
  }
  started_ -= count;
  typical_bytes_ = std::max(bytes / count, (typical_bytes_ + bytes / count) / 2);
  horizon_bytes_ = std::min(horizon_bytes_ + 2 * bytes, max_bytes_);
  look_ahead();
  return slice;
}

StoredImage ReadAhead::read_one(Index sample) {
  const auto read = [dataset = dataset_, sample] {
    return std::move(dataset->read(std::span(&sample, 1))[0]);
  };
  return dataset_->storage() == nullptr ? read() : dataset_->storage()->await(pool_.start(read));
}

}  // namespace trainerd::inline data
