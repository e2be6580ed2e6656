// These classes divide a kernel's work and its workspace among threads.
#pragma once

#include <omp.h>

#include "kernels/kernel.h"

namespace trainerd::inline kernels::cpu {

// This splits [0, total) into pieces whose lengths differ by one at most. No piece is empty, so
// there may be fewer than were asked for.
class EvenSplit {
 public:
  EvenSplit() = default;
  EvenSplit(Index total, Index pieces)
      : count_(std::max<Index>(std::min(pieces, total), 1)),
        length_(total / count_),
        longer_(total % count_) {}

  Index count() const { return count_; }
  Index longest() const { return length_ + (longer_ > 0 ? 1 : 0); }
  Range operator[](Index index) const { return {start_of(index), start_of(index + 1)}; }

 private:
  Index start_of(Index index) const { return index * length_ + std::min(index, longer_); }

  Index count_ = 1;
  Index length_ = 0;
  Index longer_ = 0;
};

// Each thread gets its own region of a workspace.
class ThreadScratch {
 public:
  ThreadScratch() = default;
  ThreadScratch(int threads, Index items, const WorkspaceLayout& each, WorkspaceLayout& workspace)
      : threads_(static_cast<int>(std::min<Index>(threads, items))),
        items_(items),
        bytes_(each.bytes()),
        offset_(workspace.add(threads_ * bytes_)) {}

  // This runs body(item, the thread's region). No result may depend on which thread takes an item.
  template <class Body>
  void for_each_item(std::byte* workspace, const Body& body) const {
#pragma omp parallel for schedule(dynamic) num_threads(threads_)
    for (Index item = 0; item < items_; ++item) {
      body(item, workspace + offset_ + omp_get_thread_num() * bytes_);
    }
  }

  // Here each thread takes one range of the items, which suits small items that read in sequence.
  template <class Body>
  void for_each_item_in_order(std::byte* workspace, const Body& body) const {
#pragma omp parallel for schedule(static) num_threads(threads_)
    for (Index item = 0; item < items_; ++item) {
      body(item, workspace + offset_ + omp_get_thread_num() * bytes_);
    }
  }

 private:
  int threads_ = 1;
  Index items_ = 0;
  Index bytes_ = 0;
  Index offset_ = 0;
};

}  // namespace trainerd::inline kernels::cpu
