// ReadAhead prefetches the stored bytes of a sampler's slices on its own threads.

#pragma once

#include <deque>
#include <unordered_map>

#include "base/thread_pool.h"
#include "data/loading/batch_sampler.h"

namespace trainerd::inline data {

// The horizon is the run of upcoming samples that fits in `max_bytes`. A sample is read when it
// enters the nearest quarter of the horizon, together with its neighbors on disk that are anywhere
// in the horizon. Reads are thus as large as the order and the memory allow, and cover only this
// worker's samples. The horizon starts short, so that the first step does not wait long.
class ReadAhead {
 public:
  struct Slice {
    SliceRequest request;
    std::vector<StoredImage> images;  // It is empty if the dataset is in memory.
  };

  ReadAhead(SharedDataset dataset, BatchSampler sampler, Index max_bytes);

  // The result is empty after the last slice. This throws Error if the storage fails or hangs.
  std::optional<Slice> take();
  // Any thread may call this to read a sample that was not prefetched.
  StoredImage read_one(Index sample);

 private:
  struct Read {
    std::future<std::vector<StoredImage>> pending;
    std::vector<StoredImage> images;
  };
  struct Entry {
    Index key;    // The key is epoch * dataset size + sample.
    Index bytes;  // It is 0 for an image file, whose size is unknown.
    std::shared_ptr<Read> read{};
    Index index_in_read = 0;
  };

  Index bytes() const { return known_bytes_ + unsized_ * typical_bytes_; }
  void look_ahead();
  void start_read(Index key);

  SharedDataset dataset_;
  BatchSampler sampler_;
  Index max_bytes_;
  Index horizon_bytes_;
  Index typical_bytes_ = 1 << 18;  // Recent reads give this estimate for unknown sizes.

  std::deque<SliceRequest> slices_;
  std::deque<Entry> entries_;
  Index known_bytes_ = 0;
  Index unsized_ = 0;
  Index started_ = 0;  // The reads of this many leading entries have started.
  std::unordered_map<Index, Entry*> unread_;
  ThreadPool pool_;
};

}  // namespace trainerd::inline data
