// This header parses network addresses, finds this host's own, and opens listening sockets.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace trainerd::inline comm {

struct Address {
  std::string host;
  int port = 0;

  // Parses "n1:2222" or "[::1]:2222". Throws BadInput.
  static Address parse(std::string_view text);
  std::string text() const;
};

// A list of addresses is written with commas between them.
std::vector<Address> parse_addresses(std::string_view list);
std::string text_of(const std::vector<Address>& addresses);
std::vector<Address> at_port(const std::vector<std::string>& hosts, int port);

// The default range lets the system choose any free port.
struct PortRange {
  int first = 0;
  int last = 0;

  // Parses "6000-6100", "6000" or "". Throws BadInput.
  static PortRange parse(std::string_view text);
};

// Listens on the first free port. An empty host means all interfaces. Throws BadInput.
Descriptor listen_on(const std::string& host, PortRange ports);

Address own_end_of(int socket);
Address far_end_of(int socket);

// Returns the host to pass to `listen_on` so that peers can reach this process under `name`.
std::string listening_host_for(const std::string& name);

// Returns the addresses by which other hosts may reach this one, IPv4 first. `interfaces` is a
// comma-separated list, or empty for all but the loopback and container bridges. Throws BadInput.
std::vector<std::string> own_addresses(std::string_view interfaces);

}  // namespace trainerd::inline comm
