#pragma once

#include <omp.h>

#include "kernels/regions.h"

namespace trainerd::cpu {

// A region of a workspace for each thread.
class Scratch {
 public:
  Scratch() = default;
  Scratch(int threads, Index items, const Regions& each, Regions& workspace)
      : threads_(static_cast<int>(std::min<Index>(threads, items))),
        items_(items),
        bytes_(each.bytes()),
        offset_(workspace.add(threads_ * bytes_)) {}

  // Runs body(item, the thread's region) for all items. No result may depend on who takes which.
  template <class Body>
  void for_each_item(std::byte* workspace, const Body& body) const {
#pragma omp parallel for schedule(dynamic) num_threads(threads_)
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

}  // namespace trainerd::cpu
