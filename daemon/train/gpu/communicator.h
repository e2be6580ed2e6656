// A Communicator owns a GPU's Reducer. It notices when an all-reduce fails or hangs, and then
// connects the workers again, so that the step can be repeated.
#pragma once

#include <functional>

#include "comm/reducer.h"
#include "kernels/device.h"

namespace trainerd::train {

// This Reducer all-reduces a GPU's buckets through host memory, where NCCL cannot be used.
std::unique_ptr<Reducer> make_staged_reducer(const Device& device, Exchange& exchange);

// This records one worker's ReducerFailure. Its message is empty if there was none.
struct ReducerFault {
  static ReducerFault of(const ReducerFailure& failure);

  std::string message;
  bool is_out_of_memory = false;
};

// This collective returns the fault that best explains all workers' faults, with its rank named.
ReducerFault agree_on_cause(Exchange& exchange, const ReducerFault& own);

class Communicator {
 public:
  using Connect = std::function<std::unique_ptr<Reducer>(Exchange::Seconds timeout)>;

  // This calls `connect`, which is a collective. `timeout` is the exchange's.
  Communicator(const Device& device, Exchange& exchange, Exchange::Seconds timeout,
               Connect connect);

  Reducer& reducer() const;
  // Abandons all all-reduces. Unlike `reducer`, it may be called after a failed `reconnect`.
  void abort() noexcept;

  // Waits until the device has done its work, all-reduces included. Throws ReducerFailure.
  void wait_for_device();
  // These two are collectives, and the caller must first destroy all graphs that hold all-reduces.
  // The first follows any worker's ReducerFailure, and throws SharedError if those keep coming.
  void recover(const ReducerFault& own);
  void reconnect();
  void note_success() { failures_in_a_row_ = 0; }

 private:
  const Device& device_;
  Exchange& exchange_;
  // This is half the exchange's timeout, because workers that gave up wait there for the others.
  Exchange::Seconds max_timeout_;
  Exchange::Seconds timeout_;
  Connect connect_;
  std::unique_ptr<Reducer> reducer_;
  int failures_in_a_row_ = 0;
};

}  // namespace trainerd::train
