#pragma once

#include <deque>
#include <unordered_map>

#include "base/crew.h"
#include "data/itinerary.h"

namespace trainerd {

// Reads an itinerary's samples before they are wanted, on threads of its own.
//
// It looks as far ahead as its bytes allow. A sample is read when it comes within a quarter of that
// horizon, together with its neighbours on disk that are anywhere within it. So reads are as large
// as the order and the memory permit, and nothing is read that this worker does not use. The
// horizon starts short, so that the first step does not wait for all of it.
class ReadAhead {
 public:
  struct Slice {
    SliceRequest request;
    std::vector<StoredImage> images;  // None for samples in memory.
  };

  ReadAhead(SharedDataset dataset, Itinerary itinerary, Index most_bytes);

  // Nothing at the itinerary's end. Throws Error for a disk that fails or hangs.
  std::optional<Slice> take();
  // Any sample, now, from any thread.
  StoredImage read_one(Index sample);

 private:
  struct Read {
    std::future<std::vector<StoredImage>> pending;
    std::vector<StoredImage> images;
  };
  struct Entry {
    Index key;    // The epoch times the number of samples, plus the sample.
    Index bytes;  // 0 for a file, whose size is not known.
    std::shared_ptr<Read> read{};
    Index place_in_read = 0;
  };

  Index bytes() const { return known_bytes_ + unsized_ * typical_bytes_; }
  void look_ahead();
  void start_read(Index key);

  SharedDataset dataset_;
  Itinerary itinerary_;
  Index most_bytes_;
  Index horizon_bytes_;
  Index typical_bytes_ = 1 << 18;  // Of the last files.

  std::deque<SliceRequest> slices_;
  std::deque<Entry> entries_;
  Index known_bytes_ = 0;
  Index unsized_ = 0;
  Index started_ = 0;  // So many entries at the front have their reads.
  std::unordered_map<Index, Entry*> unread_;
  Crew crew_;
};

}  // namespace trainerd
