// This header connects to a peer that has several addresses, without blocking.
#pragma once

#include "comm/rpc/network.h"

namespace trainerd::inline comm {

// Each address is tried with each key for up to `seconds`, and a slow one does not delay the next.
// `on_done` gets the outcome on the network thread. The returned channel may be used at once, but
// only on that thread: it queues its frames until a peer has authenticated.
SharedChannel connect_async(Network& network, std::vector<Address> addresses,
                            std::vector<std::string> keys, double seconds,
                            std::function<void(const DialResult&)> on_done);

}  // namespace trainerd::inline comm
