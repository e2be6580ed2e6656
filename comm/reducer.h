#pragma once

#include <functional>

#include "base/error.h"
#include "comm/exchange.h"

namespace trainerd {

// Sums a step's buckets over all workers. The buckets lie in a back end's memory, and their sums
// take a place in the order of its work.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // Begins once the work given so far has filled the bucket. Later work goes on beside it.
  virtual void start(const Sum& bucket) = 0;
  // Work given after this sees all the sums.
  virtual void join() = 0;
  // Gives up all sums for good, and lets go of their memory.
  virtual void abort() noexcept = 0;

  // Whether `start` and `join` only give work to a device, so that they can be recorded.
  virtual bool is_recordable() const = 0;
  // Throws LinkFailure if sums that are under way cannot finish.
  virtual void check() const {}
};

// A reducer has failed. A new one may work.
class LinkFailure : public Failure {
 public:
  using Failure::Failure;
};

// How a worker joins a reducer that has connections of its own.
struct LinkOptions {
  std::string id;
  int rank = 0;
  int size = 1;
  Exchange::Seconds timeout{};
  std::function<bool()> is_given_up = [] { return false; };  // It then waits no longer.
  Index most_bf16_values = 0;                                // In a sum that travels as bf16.
};

// For a job of one worker, whose buckets are their own sums.
std::unique_ptr<Reducer> make_lone_reducer();
// For buckets in the host's memory.
std::unique_ptr<Reducer> make_host_reducer(Exchange& exchange);

}  // namespace trainerd
