// A Reducer all-reduces a step's gradient buckets. The buckets lie in a device's memory, and each
// all-reduce is ordered with the other work that is queued on that device.
#pragma once

#include <functional>

#include "base/error.h"
#include "comm/exchange.h"

namespace trainerd::inline comm {

class Reducer {
 public:
  virtual ~Reducer() = default;

  // The all-reduce begins when the work queued so far is done, and overlaps with later work.
  virtual void start(const AllReduce& bucket) = 0;
  // Work that is queued after this call sees the results of all started buckets.
  virtual void join() = 0;
  // Abandons all buckets and releases their memory. The reducer cannot be used again.
  virtual void abort() noexcept = 0;

  // Returns true if `start` and `join` only queue device work, so a CUDA graph can capture them.
  virtual bool is_capturable() const = 0;
  // Throws ReducerFailure if a bucket in flight cannot finish.
  virtual void check() const {}
};

// This is thrown when a reducer has failed, but a new one may work.
class ReducerFailure : public Failure {
 public:
  using Failure::Failure;
};

// This is thrown when a reducer has found too little free memory on its device.
class ReducerOutOfMemory : public ReducerFailure {
 public:
  using ReducerFailure::ReducerFailure;
};

// These options connect a worker to a reducer that has connections of its own, such as NCCL's.
struct ReducerOptions {
  std::string id;
  int rank = 0;
  int size = 1;
  Exchange::Seconds timeout{};
  std::function<bool()> is_given_up = [] { return false; };  // True ends any wait.
  Index max_bf16_values = 0;   // This is the size of the largest bucket that travels as bf16.
  Index max_bucket_bytes = 0;  // The reducer warms up for all-reduces of up to this size.
};

std::unique_ptr<Reducer> make_single_worker_reducer();
// This reducer passes buckets in host memory to the exchange.
std::unique_ptr<Reducer> make_host_reducer(Exchange& exchange);

}  // namespace trainerd::inline comm
