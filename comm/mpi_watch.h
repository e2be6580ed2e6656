#pragma once

#include <array>
#include <vector>

#include "base/stopwatch.h"
#include "comm/open_mpi.h"

namespace trainerd {

// Heartbeats between rank 0 and each other rank, through MPI itself. MPI cannot go on without a
// rank, so they only serve to name one that has fallen silent, and to end the job soon.
class MpiWatch {
 public:
  MpiWatch(OpenMpi& mpi, Activity& activity);

  // Call it often, on MPI's thread. Gives the job's end, once it must end. A timeout of 0 is none.
  std::optional<Ending> poll(double timeout, double patience);
  // Sends the last heartbeat, with why the job fails if it does.
  void close(const std::string& reason);
  bool have_all_closed() const;

 private:
  struct Pulse {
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
    Pulse heard;
    double silence = 0;
    Pulse sent{};
    OpenMpi::Request sending = nullptr;
  };

  void send(Peer& peer);
  static std::string name_of(const Pulse& pulse);
  std::optional<Ending> check_holdups(double timeout, double patience);

  OpenMpi& mpi_;
  Activity& activity_;
  Pulse own_;
  Pulse last_;
  std::vector<Peer> peers_;
  Stopwatch since_poll_;
  double next_beat_ = 0;
  HoldupWatch holdups_;
};

}  // namespace trainerd
