// Rank 0 exchanges heartbeats with every other rank, through MPI itself. MPI cannot continue
// without a rank, so the heartbeats only serve to name a silent rank and to end the job quickly.
#pragma once

#include <array>
#include <vector>

#include "base/stopwatch.h"
#include "comm/mpi/open_mpi.h"

namespace trainerd::inline comm {

class MpiHeartbeats {
 public:
  MpiHeartbeats(OpenMpi& mpi, Activity& activity);

  // Call this often, on MPI's thread. It returns an Ending once the job must end. A `timeout` of 0
  // turns the detection of silent ranks off.
  std::optional<Ending> poll(double timeout, double stall_timeout);
  // Sends the final heartbeat. `reason` is empty unless the job has failed.
  void close(const std::string& reason);
  bool have_all_closed() const;

 private:
  struct Heartbeat {
    int rank = 0;
    Index pid = 0;
    std::array<char, 65> host{};
    std::array<char, 64> doing{};
    bool waits = false;
    double seconds = 0;
    bool is_last = false;
    std::array<char, 400> reason{};
  };
  struct Peer {
    Heartbeat heard;
    double silence = 0;
    Heartbeat sent{};
    OpenMpi::Request sending = nullptr;
  };

  void send(Peer& peer);
  static std::string name_of(const Heartbeat& heartbeat);
  std::optional<Ending> check_stalls(double timeout, double stall_timeout);

  OpenMpi& mpi_;
  Activity& activity_;
  Heartbeat own_;
  Heartbeat last_;
  std::vector<Peer> peers_;
  Stopwatch since_poll_;
  double next_heartbeat_ = 0;
  StallDetector stall_detector_;
};

}  // namespace trainerd::inline comm
