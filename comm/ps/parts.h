// This header splits a collective into parts, and each part into requests to parameter servers.
#pragma once

#include <functional>
#include <vector>

#include "comm/exchange.h"
#include "comm/ps.pb.h"
#include "comm/rpc/channel.h"

namespace trainerd::inline comm {

// A PartRequest is one request to one server, with the place for its answer.
struct PartRequest {
  wire::Request request;
  Payload outgoing{};
  std::span<std::byte> incoming{};
  std::function<void()> unpack{};  // If set, it owns `incoming` and copies the answer onward.
  std::function<void()> pack{};    // If set, it fills `outgoing` just before the send.
  int server = -1;                 // This names a server on this host. -1 picks one round-robin.
};

// These are one part's requests. Each is sent when the one before it has been answered.
using Hops = std::vector<PartRequest>;

// Locality says which workers and servers share this worker's host.
struct Locality {
  int rank = 0;
  int size = 1;
  int remote_terms = 0;              // This many terms of a sum cross the network. 0 means all.
  std::vector<int> local_ranks{};    // These ranks add their terms before one crosses.
  std::vector<int> local_servers{};  // They add them on these servers.
};

// All workers split a collective in the same way. Sums and broadcasts are sent without a copy.
//
// A worker sends and receives each byte of a sum once. With a server on each of N workers' hosts, a
// link carries 2 (N - 1) / N of the bytes each way, as in a ring, but in two hops. The workers of
// one host first add their terms on a local server, and take turns to send that subtotal across.
std::vector<Hops> parts_of(const Collective& collective, const Locality& locality,
                           Index first_number);

}  // namespace trainerd::inline comm
