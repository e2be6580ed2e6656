#pragma once

#include "daemon/job/settings.h"

namespace trainerd {

// Runs this user's daemon on this host until a signal or, with --on_demand, until it is idle.
[[noreturn]] void serve_node(const Settings& given);

// The port of the daemon that runs here, if one does.
std::optional<int> local_daemon_port();

// The far end of an SSH connection. It takes a token from standard input, starts a daemon if none
// runs, and then passes bytes between the two.
void relay_to_daemon(const std::string& port_range);

constexpr const char* kWantsToken = "trainerd: wants a token";
constexpr const char* kIsReady = "trainerd: is ready";

}  // namespace trainerd
