#pragma once

#include <functional>

#include "comm/reducer.h"
#include "kernels/device.h"

namespace trainerd {

// A device's way to the other workers: a reducer that is made anew when it fails.
class Link {
 public:
  // A collective.
  using Connect = std::function<std::unique_ptr<Reducer>(Exchange::Seconds timeout)>;

  // Connects. `timeout` is the exchange's.
  Link(const Device& device, Exchange& exchange, Exchange::Seconds timeout, Connect connect);

  Reducer& reducer() const { return *reducer_; }

  // Waits until the device has done its work, sums included. Throws LinkFailure.
  void await_device();
  // A collective, for when any worker has had a LinkFailure, which it gives as `fault`. Recordings
  // of sums must be gone. Throws a SharedError if the link keeps failing.
  void rebuild(const std::string& fault);
  // A collective, in a new generation. Recordings of sums must be gone here too.
  void reconnect();
  // Call after each step that all workers got through.
  void held() { failures_in_a_row_ = 0; }

 private:
  const Device& device_;
  Exchange& exchange_;
  // Half the exchange's timeout, since workers that gave up wait there for those that have not yet.
  Exchange::Seconds most_patience_;
  Exchange::Seconds patience_;
  Connect connect_;
  std::unique_ptr<Reducer> reducer_;
  int failures_in_a_row_ = 0;
};

}  // namespace trainerd
