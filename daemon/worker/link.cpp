#include "daemon/worker/link.h"

#include "base/log.h"
#include "base/wait.h"
#include "comm/agree.h"

namespace trainerd {
namespace {

constexpr Exchange::Seconds kFirstPatience{120};
constexpr int kMostFailuresInARow = 3;

}  // namespace

Link::Link(const Device& device, Exchange& exchange, Exchange::Seconds timeout, Connect connect)
    : device_(device),
      exchange_(exchange),
      most_patience_(timeout / 2),
      patience_(std::min(kFirstPatience, most_patience_)),
      connect_(std::move(connect)),
      reducer_(connect_(patience_)) {}

void Link::await_device() {
  const bool has_ended = poll_until(patience_, [&] {
    reducer_->check();
    if (exchange_.is_interrupted()) throw LinkFailure("a worker has gone");
    return device_.is_idle();
  });
  if (has_ended) return;
  throw LinkFailure("the GPU has not finished its step in {:.3g} s", patience_.count());
}

void Link::rebuild(const std::string& fault) {
  reducer_->abort();
  std::string cause;
  const std::vector<std::string> faults = gather_text(exchange_, fault);
  for (std::size_t rank = 0; rank < faults.size() && cause.empty(); ++rank) {
    if (!faults[rank].empty()) cause = fmt::format("rank {}: {}", rank, faults[rank]);
  }
  if (++failures_in_a_row_ == kMostFailuresInARow) {
    throw SharedError(ExitStatus::failed,
                      fmt::format("one step has failed {} times. {}", kMostFailuresInARow, cause));
  }
  log_warning(fmt::format("{}. Connecting anew, and doing the step again", cause));

  // The step may only have been long.
  patience_ = std::min(4 * patience_, most_patience_);
  reconnect();
}

void Link::reconnect() {
  reducer_->abort();
  together(exchange_, [&] {
    if (poll_until(patience_, [&] { return device_.is_idle(); })) return;
    throw Failure("the GPU hangs even with its sums aborted. See nvidia-smi and dmesg");
  });
  reducer_ = connect_(patience_);
}

}  // namespace trainerd
