// A Tunnel is a socket to a trainerd process on another host, through the user's own ssh. If the
// host lacks this build of the program, the tunnel copies it there first.
#pragma once

#include "base/child.h"

namespace trainerd::cluster {

struct TunnelOptions {
  std::string host;  // It is empty for this host.
  std::string ssh_command;
  std::vector<std::string> words;  // These are trainerd's arguments, and must need no quoting.
  bool installs_here = false;  // A local job runs from a copy, so that a rebuild cannot harm it.
  std::string token{};
};

// All methods throw BadInput, with ssh's own message if there is one.
class Tunnel {
 public:
  explicit Tunnel(const TunnelOptions& options);
  Tunnel(const Tunnel&) = delete;
  Tunnel& operator=(const Tunnel&) = delete;
  ~Tunnel();

  void write_line(const std::string& line);
  std::string read_line(double timeout_seconds);
  Descriptor take_socket() { return std::move(socket_); }

 private:
  void send_program();
  void check_timeout(bool has_expired);
  [[noreturn]] void fail(const std::string& otherwise);

  Descriptor socket_;
  Descriptor error_output_;
  std::optional<Child> child_;
};

}  // namespace trainerd::cluster
