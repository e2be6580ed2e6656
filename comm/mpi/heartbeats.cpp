#include "comm/mpi/heartbeats.h"

#include <unistd.h>

#include <algorithm>

#include "base/host.h"
#include "base/log.h"

namespace trainerd::inline comm {
namespace {

constexpr double kProbeSeconds = 0.02;
constexpr double kHeartbeatSeconds = 0.5;
constexpr double kReportDelaySeconds = 2;  // Rank 1 gets this long to report a silent rank 0 first.

template <std::size_t Size>
void fill(std::array<char, Size>& field, const std::string& text) {
  field.fill(0);
  text.copy(field.data(), Size - 1);
}

}  // namespace

MpiHeartbeats::MpiHeartbeats(OpenMpi& mpi, Activity& activity)
    : mpi_(mpi), activity_(activity), peers_(mpi.rank() == 0 ? mpi.size() - 1 : 1) {
  own_.rank = mpi.rank();
  own_.pid = getpid();
  fill(own_.host, host_name());
  for (int i = 0; i < std::ssize(peers_); ++i) peers_[i].heard.rank = mpi.rank() == 0 ? i + 1 : 0;
}

std::optional<Ending> MpiHeartbeats::poll(double timeout, double stall_timeout) {
  if (since_poll_.seconds() < kProbeSeconds) return std::nullopt;
  // If this process was suspended, that time must not count as its peers' silence.
  const double beat = timeout > 0 ? std::min(kHeartbeatSeconds, timeout / 10) : kHeartbeatSeconds;
  const double seconds = std::min(since_poll_.lap(), std::max(beat, 0.1));
  for (Heartbeat heartbeat; mpi_.try_receive(std::as_writable_bytes(std::span(&heartbeat, 1)));) {
    Peer& peer = peers_.at(std::max(heartbeat.rank - 1, 0));
    peer.heard = heartbeat;
    peer.silence = 0;
    if (heartbeat.reason[0] != 0)
      return Ending{ExitStatus::failed, heartbeat.reason.data(), Ending::Printer::another_process};
  }
  const Activity::Snapshot activity = activity_.read(seconds);
  fill(own_.doing, activity.doing);
  own_.waits = activity.waits;
  own_.seconds = activity.seconds;

  const double longest = timeout + (mpi_.rank() > 1 ? kReportDelaySeconds : 0);
  for (Peer& peer : peers_) {
    peer.silence += timeout > 0 && !peer.heard.is_last ? seconds : 0;
    if (peer.silence <= longest) continue;
    return Ending{ExitStatus::failed,
                  fmt::format("{} has been silent for {:g} s, so it is dead or frozen. The same "
                              "command resumes from the last checkpoint",
                              name_of(peer.heard), timeout)};
  }
  next_heartbeat_ -= seconds;
  if (next_heartbeat_ > 0 || own_.is_last) return std::nullopt;
  next_heartbeat_ = beat;
  for (Peer& peer : peers_) send(peer);
  return mpi_.rank() == 0 && timeout > 0 ? check_stalls(timeout, stall_timeout) : std::nullopt;
}

std::optional<Ending> MpiHeartbeats::check_stalls(double timeout, double stall_timeout) {
  std::vector<StallDetector::Worker> workers;
  const auto add = [&](const Heartbeat& heartbeat) {
    workers.push_back(
        {name_of(heartbeat), {heartbeat.doing.data(), heartbeat.waits, heartbeat.seconds}});
  };
  add(own_);
  for (const Peer& peer : peers_) {
    if (peer.silence > 3 * kHeartbeatSeconds || peer.heard.is_last || peer.heard.pid == 0)
      return std::nullopt;
    add(peer.heard);
  }
  const auto stall = stall_detector_.check(workers, timeout, stall_timeout);
  if (stall && stall->is_fatal) return Ending{ExitStatus::failed, stall->text};
  if (stall) log_warning(stall->text);
  return std::nullopt;
}

void MpiHeartbeats::send(Peer& peer) {
  if (peer.sending != nullptr && !mpi_.is_finished(peer.sending)) return;
  peer.sent = own_;
  peer.sending = mpi_.send(std::as_bytes(std::span(&peer.sent, 1)), peer.heard.rank);
}

void MpiHeartbeats::close(const std::string& reason) {
  own_.is_last = true;
  fill(own_.reason, reason);
  // This needs its own buffer, because the previous heartbeat may still be in flight.
  last_ = own_;
  for (Peer& peer : peers_) {
    OpenMpi::Request request = mpi_.send(std::as_bytes(std::span(&last_, 1)), peer.heard.rank);
    mpi_.is_finished(request);
  }
}

bool MpiHeartbeats::have_all_closed() const {
  return std::all_of(peers_.begin(), peers_.end(), [](const Peer& p) { return p.heard.is_last; });
}

std::string MpiHeartbeats::name_of(const Heartbeat& heartbeat) {
  if (heartbeat.pid == 0) return fmt::format("rank {}", heartbeat.rank);
  return fmt::format("rank {} on {} (process {})", heartbeat.rank, heartbeat.host.data(),
                     heartbeat.pid);
}

}  // namespace trainerd::inline comm
