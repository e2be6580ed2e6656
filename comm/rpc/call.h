#pragma once

#include "comm/rpc/network.h"

namespace trainerd {

// Why a call came to nothing.
struct CallFault {
  std::string text;
  bool is_wrong_key = false;  // A peer answered, but knew none of the keys.
  bool is_closed = false;     // Every address refused the connection.
};

// On the network's thread. Returns at once, with a channel that keeps its frames until a peer has
// proved itself. Each address is tried with each key, and one that is slow does not hold up the
// next. If none works, `on_fault` hears why, and the receiver loses the channel.
SharedChannel call(Network& network, std::vector<Address> addresses, std::vector<std::string> keys,
                   std::function<void(const CallFault&)> on_fault = {});

}  // namespace trainerd
