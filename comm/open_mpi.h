#pragma once

#include "base/file.h"
#include "comm/exchange.h"

namespace trainerd {

// A started Open MPI. The library is loaded at run time, so that trainerd needs no MPI to build or
// to run alone, and always uses the one that belongs to its launcher. Releases 3 to 5 share the
// binary interface that is declared here. One thread at a time may use it.
class OpenMpi {
 public:
  using Request = void*;
  struct Team {
    void* communicator = nullptr;
    int rank = 0;
    int size = 0;
  };

  // Looks below `prefix` first, where that is not empty. Throws BadInput if there is no library.
  explicit OpenMpi(const Path& prefix);
  OpenMpi(const OpenMpi&) = delete;
  OpenMpi& operator=(const OpenMpi&) = delete;

  // Throws BadInput as the constructor would, but starts nothing.
  static void check_library(const Path& prefix);

  int rank() const { return world_.rank; }
  int size() const { return world_.size; }
  Team world() const { return world_; }
  Team host() const { return host_; }
  // The ranks that have this one's place on their hosts.
  Team across_hosts() const { return across_hosts_; }

  // Sums travel as they are.
  Request start(const Collective& collective, Team team);
  Request start_sum_to_first(const Sum& sum, Team team);
  // Each other rank gets its part of `outgoing`, or all of it if that is only one part long, and
  // fills its part of `incoming`.
  std::vector<Request> start_swap(std::span<const std::byte> outgoing,
                                  std::span<std::byte> incoming, Team team);
  // Also moves the collective along: MPI makes no progress unattended.
  bool is_finished(Request& request);
  // A small message, apart from the collectives. All are of one length.
  Request send(std::span<const std::byte> message, int rank);
  bool try_receive(std::span<std::byte> message);
  // Waits for all other ranks to do the same.
  void finalize();

 private:
  using Handle = void*;

  Handle symbol(const char* name) const;
  Team team_of(Handle communicator) const;
  // The count, and the type.
  std::pair<int, Handle> elements_of(const Sum& sum) const;
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const;

  void* library_;
  Team world_;
  Team host_;
  Team across_hosts_;
};

}  // namespace trainerd
