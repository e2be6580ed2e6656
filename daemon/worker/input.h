#pragma once

#include "daemon/worker/workload.h"

namespace trainerd {

// What loading some slices came upon. It counts when they are used, not when they are loaded.
struct Findings {
  std::vector<BadSample> bad;
  std::optional<Error> error;

  bool is_empty() const { return bad.empty() && !error; }
  void operator+=(const Findings& more) {
    bad.insert(bad.end(), more.bad.begin(), more.bad.end());
    if (!error) error = more.error;
  }
};

// One worker's slices, in the order in which it computes them.
class Input {
 public:
  Input(const Workload& workload, SliceShare share, Accelerator accelerator = {});

  // The slices that follow are those of this step. Any but the next step restarts the read-ahead.
  void begin_step(const Position& at);
  void begin_validation();
  // Forgets all that it has read ahead.
  void restart(SliceShare share);

  // After an error the targets are none. So the step still gets to its end, where all workers can
  // stop together.
  void load(Pixels pixels, std::span<Target> targets, Findings& findings);

 private:
  Workload workload_;
  SliceShare share_;
  Accelerator accelerator_;
  std::unique_ptr<Loader> training_;
  std::unique_ptr<Loader> validation_;
  Position next_;
  std::optional<Error> error_;
};

}  // namespace trainerd
