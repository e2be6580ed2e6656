// This header has the node daemon, which runs one user's jobs on one host, and the relay through
// which a client reaches it over SSH.
#pragma once

#include "daemon/config/cluster_config.h"

namespace trainerd::node {

// Runs until a stop signal or, with --on_demand, until the daemon has no job and no client.
[[noreturn]] void serve_node(const config::ServeConfig& config);
// Returns nothing if no daemon runs on this host.
std::optional<int> local_daemon_port();

// The relay reads a token from standard input, and starts a daemon if none runs. It then passes
// bytes between the daemon and its own standard input and output. It prints these two lines first.
void relay_to_daemon(const config::ServeConfig& config);
constexpr const char* kWantsToken = "trainerd: wants a token";
constexpr const char* kIsReady = "trainerd: is ready";

// Returns false if the other end has closed.
bool write_all(int descriptor, std::string_view bytes);

}  // namespace trainerd::node
