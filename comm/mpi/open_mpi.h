// OpenMpi loads and wraps Open MPI. It is loaded at run time, so trainerd builds and runs without
// MPI, and always uses its launcher's own library. Releases 3 to 5 share the binary interface that
// is used here. Only one thread at a time may call it.
#pragma once

#include "base/file.h"
#include "comm/exchange.h"

namespace trainerd::inline comm {

class OpenMpi {
 public:
  using Request = void*;
  struct Comm {
    void* handle = nullptr;
    int rank = 0;
    int size = 0;
  };

  // Searches under `prefix` first, unless that is empty. Throws BadInput if there is no library.
  explicit OpenMpi(const Path& prefix);
  OpenMpi(const OpenMpi&) = delete;
  OpenMpi& operator=(const OpenMpi&) = delete;

  // Throws BadInput as the constructor would, but starts nothing.
  static void check_library(const Path& prefix);

  int rank() const { return world_.rank; }
  int size() const { return world_.size; }
  Comm world() const { return world_; }
  Comm host() const { return host_; }
  // This communicator links the ranks that have the same local rank on their hosts.
  Comm across_hosts() const { return across_hosts_; }

  // This ignores `travels_as_bf16`. MpiSteps implements that.
  Request start(const Collective& collective, Comm comm);
  Request start_reduce(const AllReduce& sum, Comm comm);
  // Sends each other rank its part of `outgoing`, or all of `outgoing` if that is one part long.
  // Each other rank fills its part of `incoming`.
  std::vector<Request> start_all_to_all(std::span<const std::byte> outgoing,
                                        std::span<std::byte> incoming, Comm comm);
  // This also advances the request, because MPI makes progress only inside its calls.
  bool is_finished(Request& request);
  // These carry heartbeats, apart from the collectives. All messages must have the same length.
  Request send(std::span<const std::byte> message, int rank);
  bool try_receive(std::span<std::byte> message);
  // Waits for all other ranks to do the same.
  void finalize();

 private:
  using Handle = void*;

  Handle symbol(const char* name) const;
  Comm describe(Handle handle) const;
  // Returns the element count and the MPI datatype.
  std::pair<int, Handle> elements_of(const AllReduce& sum) const;
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const;

  void* library_;
  Comm world_;
  Comm host_;
  Comm across_hosts_;
};

}  // namespace trainerd::inline comm
