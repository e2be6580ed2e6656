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
  std::function<void()> pack{};    // Fills `outgoing`, just before it leaves.
  int server = -1;                 // One on this host. By default the one whose turn it is.
};

// A part's requests, each of which leaves when the last is answered.
using Legs = std::vector<PartRequest>;

// Where a worker stands among the others.
struct Locality {
  int rank = 0;
  int size = 1;
  int crossing = 0;                  // How many terms of a sum cross the network. 0 is all.
  std::vector<int> neighbours{};     // The ranks whose terms cross as one with its own.
  std::vector<int> local_servers{};  // Where those add up.
};

// All workers cut a collective alike. Sums and broadcasts travel from and to where they lie.
//
// A worker sends each byte of a sum once and receives it once. With a server on each of N workers'
// hosts, a link carries 2 (N - 1) / N of the bytes each way, as in a ring, but in two hops. The
// workers of one host first add up on a server there, and take turns to carry a part across.
std::vector<Legs> parts_of(const Collective& collective, const Locality& locality,
                           Index first_number);

}  // namespace trainerd
