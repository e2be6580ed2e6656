#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace trainerd {

// What a worker's main thread is at, for the thread that sends its heartbeats.
class Activity {
 public:
  struct Reading {
    std::string doing;
    bool waits = false;  // For the other workers.
    double seconds = 0;  // Since it last got anywhere.
  };

  // A literal that can follow "has been". One that begins with "waiting" is not the worker's own
  // work.
  void set(const char* doing) {
    doing_ = doing;
    advance();
  }
  void set_waiting(bool waits) {
    waits_ = waits;
    advance();
  }
  void advance() { ++changes_; }

  // From one thread, with the time since its last call.
  Reading read(double seconds);

 private:
  std::atomic<const char*> doing_ = "setting up";
  std::atomic<bool> waits_ = false;
  std::atomic<unsigned> changes_ = 0;
  unsigned seen_ = 0;
  double unchanged_seconds_ = 0;
};

// Names a worker that is alive but gets nowhere.
class HoldupWatch {
 public:
  struct Worker {
    std::string name;
    Activity::Reading activity;
  };
  struct Holdup {
    std::string text;
    bool is_fatal;
  };

  // It speaks of one after some heartbeats' time, and then ever more rarely. One is fatal once
  // another worker has waited for `patience`.
  std::optional<Holdup> check(const std::vector<Worker>& workers, double peer_timeout,
                              double patience);

 private:
  double named_seconds_ = 0;
};

}  // namespace trainerd
