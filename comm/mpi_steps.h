#pragma once

#include <functional>
#include <vector>

#include "base/bf16.h"
#include "comm/open_mpi.h"

namespace trainerd {

// A collective as MPI's own, one after another.
//
// Where hosts have several ranks, a sum goes to each host's first, crosses the network between
// those, and comes back. In bf16 each rank adds up one share and hands it to the others, since an
// all-reduce would round after every addition.
class MpiSteps {
 public:
  using Requests = std::vector<OpenMpi::Request>;
  using Step = std::function<Requests()>;

  explicit MpiSteps(OpenMpi& mpi) : mpi_(mpi) {}

  // They are good until the next call.
  std::vector<Step> of(const Collective& collective);

 private:
  void add_sum(const Sum& sum, OpenMpi::Team team, std::vector<Step>& steps);

  OpenMpi& mpi_;
  std::vector<Bf16> whole_;
  std::vector<Bf16> terms_;  // Of this rank's share.
};

}  // namespace trainerd
