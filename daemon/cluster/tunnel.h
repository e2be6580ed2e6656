#pragma once

#include "base/child.h"

namespace trainerd {

struct TunnelOptions {
  std::string host;  // Empty for this one.
  std::string ssh_command;
  std::vector<std::string> words;  // For trainerd there. They need no quoting.
  bool installs_here = false;      // A job runs from a copy, which a new build does not replace.
  std::string token{};
};

// A socket that leads to a trainerd on a host, through the user's own ssh. On the way the host gets
// this build of the program if it lacks it.
class Tunnel {
 public:
  // Throws BadInput with the cause.
  explicit Tunnel(const TunnelOptions& options);
  Tunnel(const Tunnel&) = delete;
  Tunnel& operator=(const Tunnel&) = delete;
  ~Tunnel();

  Descriptor take_socket() { return std::move(socket_); }

 private:
  void open(const TunnelOptions& options);
  std::string next_line();
  void send_program();
  void check(double waited_seconds);
  [[noreturn]] void give_up(const std::string& otherwise);

  Descriptor socket_;
  Descriptor complaints_;
  std::optional<Child> child_;
};

}  // namespace trainerd
