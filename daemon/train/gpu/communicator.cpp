#include "daemon/train/gpu/communicator.h"

#include "base/host.h"
#include "base/log.h"
#include "base/wait.h"
#include "comm/collectives.h"

namespace trainerd::train {
namespace {

constexpr Exchange::Seconds kFirstTimeout{120};
constexpr int kMaxFailuresInARow = 3;

}  // namespace

ReducerFault ReducerFault::of(const ReducerFailure& failure) {
  return {failure.what(), dynamic_cast<const ReducerOutOfMemory*>(&failure) != nullptr};
}

ReducerFault agree_on_cause(Exchange& exchange, const ReducerFault& own) {
  // To its peers, a worker that is out of memory looks like a failed link, so its fault comes
  // first.
  enum class Weight { none, failure, out_of_memory };
  const Weight weight = own.is_out_of_memory  ? Weight::out_of_memory
                        : own.message.empty() ? Weight::none
                                              : Weight::failure;
  const std::vector<Weight> weights = all_gather(exchange, weight);
  const Index rank = std::ranges::max_element(weights) - weights.begin();
  if (weights[rank] == Weight::none) return {};
  const std::string text =
      fmt::format("rank {} on {}: {}", exchange.rank(), host_name(), own.message);
  return {all_gather_text(exchange, text)[rank], weights[rank] == Weight::out_of_memory};
}

Communicator::Communicator(const Device& device, Exchange& exchange, Exchange::Seconds timeout,
                           Connect connect)
    : device_(device),
      exchange_(exchange),
      max_timeout_(timeout / 2),
      timeout_(std::min(kFirstTimeout, max_timeout_)),
      connect_(std::move(connect)),
      reducer_(connect_(timeout_)) {}

Reducer& Communicator::reducer() const {
  ensure(reducer_ != nullptr, "the workers are connected");
  return *reducer_;
}

void Communicator::abort() noexcept {
  if (reducer_) reducer_->abort();
}

void Communicator::wait_for_device() {
  const bool has_ended = poll_until(timeout_, [&] {
    reducer().check();
    if (exchange_.is_interrupted()) throw ReducerFailure("a worker has gone");
    return device_.is_idle();
  });
  if (has_ended) return;
  throw ReducerFailure("the GPU has not finished its step in {:.3g} s", timeout_.count());
}

void Communicator::recover(const ReducerFault& own) {
  abort();
  const std::string cause = agree_on_cause(exchange_, own).message;
  if (++failures_in_a_row_ == kMaxFailuresInARow) {
    throw SharedError(ExitStatus::failed,
                      fmt::format("one step has failed {} times. {}", kMaxFailuresInARow, cause));
  }
  log_warning(fmt::format("{}. Reconnecting, and doing the step again", cause));

  // The step may only have been slow, so the next try gets more time.
  timeout_ = std::min(4 * timeout_, max_timeout_);
  reconnect();
}

void Communicator::reconnect() {
  abort();
  with_shared_errors(exchange_, [&] {
    if (poll_until(timeout_, [&] { return device_.is_idle(); })) return;
    throw Failure("the GPU hangs even with its all-reduces aborted. See nvidia-smi and dmesg");
  });
  reducer_.reset();  // The GPU may have no room for two reducers.
  reducer_ = connect_(timeout_);
}

}  // namespace trainerd::train
