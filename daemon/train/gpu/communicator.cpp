#include "daemon/train/gpu/communicator.h"

#include "base/log.h"
#include "base/wait.h"
#include "comm/collectives.h"

namespace trainerd::train {
namespace {

constexpr Exchange::Seconds kFirstTimeout{120};
constexpr int kMaxFailuresInARow = 3;

}  // namespace

Communicator::Communicator(const Device& device, Exchange& exchange, Exchange::Seconds timeout,
                           Connect connect)
    : device_(device),
      exchange_(exchange),
      max_timeout_(timeout / 2),
      timeout_(std::min(kFirstTimeout, max_timeout_)),
      connect_(std::move(connect)),
      reducer_(connect_(timeout_)) {}

void Communicator::wait_for_device() {
  const bool has_ended = poll_until(timeout_, [&] {
    reducer_->check();
    if (exchange_.is_interrupted()) throw ReducerFailure("a worker has gone");
    return device_.is_idle();
  });
  if (has_ended) return;
  throw ReducerFailure("the GPU has not finished its step in {:.3g} s", timeout_.count());
}

void Communicator::recover(const std::string& own_failure) {
  reducer_->abort();
  std::string cause;
  const std::vector<std::string> failures = all_gather_text(exchange_, own_failure);
  for (std::size_t rank = 0; rank < failures.size() && cause.empty(); ++rank) {
    if (!failures[rank].empty()) cause = fmt::format("rank {}: {}", rank, failures[rank]);
  }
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
  reducer_->abort();
  with_shared_errors(exchange_, [&] {
    if (poll_until(timeout_, [&] { return device_.is_idle(); })) return;
    throw Failure("the GPU hangs even with its all-reduces aborted. See nvidia-smi and dmesg");
  });
  reducer_ = connect_(timeout_);
}

}  // namespace trainerd::train
