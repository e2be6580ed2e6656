#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace trainerd {

struct Address {
  std::string host;
  int port = 0;

  // "n1:2222" or "[::1]:2222". Throws BadInput.
  static Address parse(std::string_view text);
  std::string text() const;
};

// With commas between them.
std::vector<Address> parse_addresses(std::string_view list);
std::string text_of(const std::vector<Address>& addresses);
std::vector<Address> at_port(const std::vector<std::string>& hosts, int port);

// By default, any port.
struct PortRange {
  int first = 0;
  int last = 0;

  // "6000-6100", "6000" or "". Throws BadInput.
  static PortRange parse(std::string_view text);
};

// On the first free port. An empty host is all interfaces. Throws BadInput.
Descriptor listen_on(const std::string& host, PortRange ports);
// Throws Failure with the bare reason.
Descriptor connect_to(const Address& address, double seconds);

Address own_end_of(int socket);
Address far_end_of(int socket);

// What to listen on, for peers that will look for us under this name.
std::string listening_host_for(const std::string& name);

// The addresses by which other hosts may reach this one, IPv4 first. `interfaces` has names with
// commas between them. By default all count but the loopback and containers' bridges. Throws
// BadInput.
std::vector<std::string> own_addresses(std::string_view interfaces);

}  // namespace trainerd
