#pragma once

#include <functional>
#include <vector>

#include "comm/exchange.h"
#include "comm/ps.pb.h"
#include "comm/rpc/channel.h"

namespace trainerd {

// One request to one server, and where its answer goes.
struct PartRequest {
  wire::Request request;
  Payload outgoing{};
  std::span<std::byte> incoming{};
  std::function<void()> unpack{};  // Owns `incoming`, where that is not the answer's last place.
};

// All workers cut a collective alike. Sums and broadcasts travel from and to where they lie.
//
// A worker sends each byte of a sum once and receives it once. With a server on each of N workers'
// hosts, a link carries 2 (N - 1) / N of the bytes each way, as in a ring, but in two hops.
std::vector<PartRequest> parts_of(const Collective& collective, int rank, int size);

}  // namespace trainerd
