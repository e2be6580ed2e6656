#include "comm/rpc/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/host.h"
#include "base/text.h"

namespace trainerd::inline comm {
namespace {

constexpr int kLastPort = 65'535;
using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

int port_in(std::string_view text) {
  const int port = parse_number<int>(trim(text)).value_or(0);
  return port > 0 && port <= kLastPort ? port : 0;
}

// Returns null if the name does not resolve.
Resolved resolve(const Address& address, int flags) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

Address address_of(const sockaddr* address) {
  constexpr std::string_view kMapped = "::ffff:";
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string_view text = host.data();
  return {std::string(text.substr(text.starts_with(kMapped) ? kMapped.size() : 0)),
          port_in(port.data())};
}

Address end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  ask(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return address_of(reinterpret_cast<sockaddr*>(&address));
}

// On failure this returns an empty Descriptor and sets errno.
Descriptor try_listening(const Address& address) {
  const Resolved resolved = resolve(address, AI_PASSIVE);
  errno = EADDRNOTAVAIL;
  if (!resolved) return Descriptor();
  Descriptor socket(::socket(resolved->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return socket;
  const int yes = 1;
  const int no = 0;
  setsockopt(socket.number(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  setsockopt(socket.number(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  const bool listens = bind(socket.number(), resolved->ai_addr, resolved->ai_addrlen) == 0 &&
                       listen(socket.number(), SOMAXCONN) == 0;
  return listens ? std::move(socket) : Descriptor();
}

bool is_private_to_host(std::string_view interface) {
  constexpr std::array kPrefixes{"docker", "br-", "virbr", "veth",   "cni",   "flannel", "cali",
                                 "lxc",    "lxd", "kube-", "podman", "weave", "cilium",  "vmnet"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return interface.starts_with(prefix); });
}

}  // namespace

Address Address::parse(std::string_view text) {
  text = trim(text);
  const std::size_t colon = std::min(text.rfind(':'), text.size());
  std::string_view host = text.substr(0, colon);
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (is_bracketed) host = host.substr(1, host.size() - 2);
  const int port = port_in(text.substr(std::min(colon + 1, text.size())));
  if (port == 0 || host.empty() || host.find_first_of(is_bracketed ? " " : " :/") != host.npos) {
    throw BadInput("'{}' is not an address like n1:2222 or [fd00::1]:2222", printable(text));
  }
  return {std::string(host), port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::vector<Address> parse_addresses(std::string_view list) {
  std::vector<Address> addresses;
  for (const std::string& entry : split(list, ',')) {
    if (!trim(entry).empty()) addresses.push_back(Address::parse(entry));
  }
  return addresses;
}

std::string text_of(const std::vector<Address>& addresses) {
  std::vector<std::string> texts(addresses.size());
  std::ranges::transform(addresses, texts.begin(), &Address::text);
  return join(texts, ",");
}

std::vector<Address> at_port(const std::vector<std::string>& hosts, int port) {
  std::vector<Address> addresses(hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) addresses[i] = {hosts[i], port};
  return addresses;
}

PortRange PortRange::parse(std::string_view text) {
  if (text.empty()) return {};
  const std::size_t dash = text.find_first_of("-:");
  const PortRange range{port_in(text.substr(0, dash)), port_in(text.substr(dash + 1))};
  if (range.first > 0 && range.first <= range.last) return range;
  throw BadInput("--port_range takes ports like 6000-6100, not '{}'", printable(text));
}

Descriptor listen_on(const std::string& host, PortRange ports) {
  std::string reason;
  for (int port = ports.first; port <= ports.last; ++port) {
    for (const std::string& wanted : {host, std::string("::"), std::string("0.0.0.0")}) {
      if (wanted.empty()) continue;
      if (Descriptor socket = try_listening({wanted, port})) return socket;
      reason = system_error_text();
      if (errno == EADDRINUSE) break;
    }
  }
  throw BadInput("cannot listen on {} of {}: {}. Choose another",
                 ports.first == ports.last
                     ? fmt::format("port {}", ports.first)
                     : fmt::format("any port from {} to {}", ports.first, ports.last),
                 host_name(), reason);
}

Address own_end_of(int socket) { return end_of(socket, getsockname); }
Address far_end_of(int socket) { return end_of(socket, getpeername); }

std::string listening_host_for(const std::string& name) {
  if (resolve({name}, AI_NUMERICHOST)) return name;
  // On the host itself its name often resolves to the loopback, which peers could not reach.
  const auto first_label = [](const std::string& full) { return full.substr(0, full.find('.')); };
  if (first_label(name) == first_label(host_name()) && name != "localhost") return "";
  const Resolved all_resolved = resolve({name}, 0);
  for (const addrinfo* resolved = all_resolved.get(); resolved != nullptr;
       resolved = resolved->ai_next) {
    const Address found = address_of(resolved->ai_addr);
    if (found.host.starts_with("127.") && found.host != "127.0.1.1") return found.host;
  }
  return "";
}

std::vector<std::string> own_addresses(std::string_view interfaces) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw Failure("cannot list the interfaces: {}", system_error_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  const std::vector<std::string> named = split(interfaces, ',');
  std::vector<std::string> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      const bool is_wanted =
          interfaces.empty()
              ? (entry->ifa_flags & IFF_LOOPBACK) == 0 && !is_private_to_host(entry->ifa_name)
              : std::count(named.begin(), named.end(), entry->ifa_name) > 0;
      const std::string host = address_of(entry->ifa_addr).host;
      const bool is_link_local = host.starts_with("fe80:") || host.starts_with("169.254.");
      if (is_wanted && (entry->ifa_flags & IFF_UP) != 0 && !is_link_local)
        addresses.push_back(host);
    }
  }
  if (!addresses.empty() || interfaces.empty()) return addresses;
  throw BadInput("{} has no interface {} with an address. `ip address` lists them", host_name(),
                 printable(interfaces));
}

}  // namespace trainerd::inline comm
