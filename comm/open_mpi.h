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

  // Looks below `prefix` first, where that is not empty. Throws BadInput if there is no library.
  explicit OpenMpi(const Path& prefix);
  OpenMpi(const OpenMpi&) = delete;
  OpenMpi& operator=(const OpenMpi&) = delete;

  // Throws BadInput as the constructor would, but starts nothing.
  static void check_library(const Path& prefix);

  int rank() const { return rank_; }
  int size() const { return size_; }

  Request start(const Collective& collective);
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
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const;

  void* library_;
  Handle world_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace trainerd
