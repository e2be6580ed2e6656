// This header detects a stalled worker, which still sends heartbeats but makes no progress.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace trainerd::inline comm {

// Activity tells the heartbeat thread what the worker's main thread is doing.
class Activity {
 public:
  struct Snapshot {
    std::string doing;
    bool waits = false;  // It is waiting for the other workers.
    double seconds = 0;  // This much time has passed since it last made progress.
  };

  // `doing` must be a string literal that completes "the worker has been ...". Begin it with
  // "waiting" if the time goes to something other than the worker's own computing, such as a disk.
  void set(const char* doing) {
    if (observer != nullptr) observer(doing, false);
    doing_ = doing;
    advance();
  }
  void set_waiting(bool waits) {
    if (observer != nullptr && waits) observer(doing_, true);
    waits_ = waits;
    advance();
  }
  void advance() { ++changes_; }

  // Only one thread may call this. `seconds` is the time since its previous call.
  Snapshot read(double seconds);

  // The tests plant faults through this, at the start of each phase and of each wait within one.
  static inline void (*observer)(const char* doing, bool waits) = nullptr;

 private:
  std::atomic<const char*> doing_ = "setting up";
  std::atomic<bool> waits_ = false;
  std::atomic<unsigned> changes_ = 0;
  unsigned seen_ = 0;
  double unchanged_seconds_ = 0;
};

class StallDetector {
 public:
  struct Worker {
    std::string name;
    Activity::Snapshot activity;
  };
  struct Stall {
    std::string text;
    bool is_fatal;
  };

  // Reports the slowest worker after several peer timeouts, and then at doubling intervals. The
  // stall is fatal once another worker has waited for `stall_timeout`.
  std::optional<Stall> check(const std::vector<Worker>& workers, double peer_timeout,
                             double stall_timeout);

 private:
  double reported_seconds_ = 0;
};

}  // namespace trainerd::inline comm
