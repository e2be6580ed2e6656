// MpiSteps breaks a collective into a sequence of non-blocking MPI operations.
//
// If hosts have several ranks, an all-reduce is hierarchical: reduce to each host's first rank,
// all-reduce between those, and broadcast within each host. In bf16 each rank sums one share in
// fp32 and sends it to the others, because MPI's all-reduce would round after every addition.
#pragma once

#include <functional>
#include <vector>

#include "base/bf16.h"
#include "comm/mpi/open_mpi.h"

namespace trainerd::inline comm {

class MpiSteps {
 public:
  using Requests = std::vector<OpenMpi::Request>;
  using Step = std::function<Requests()>;

  explicit MpiSteps(OpenMpi& mpi) : mpi_(mpi) {}

  // The steps use this object's buffers, so they are valid only until the next call.
  std::vector<Step> of(const Collective& collective);

 private:
  void add_sum(const AllReduce& sum, OpenMpi::Comm comm, std::vector<Step>& steps);

  OpenMpi& mpi_;
  std::vector<Bf16> whole_;
  std::vector<Bf16> terms_;  // These are all ranks' terms of this rank's share.
};

}  // namespace trainerd::inline comm
