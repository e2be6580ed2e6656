// An Exchange runs collectives on flat host buffers, like a process group in torch.distributed. All
// workers must start the same collectives in the same order. The collectives then run in the
// background and finish in that order.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>

#include "base/error.h"
#include "base/index.h"
#include "comm/activity.h"

namespace trainerd::inline comm {

// An AllReduce sums in place. Every worker ends with the same bits.
struct AllReduce {
  std::variant<std::span<float>, std::span<std::int64_t>> values;
  bool travels_as_bf16 = false;  // Terms and result are rounded to bf16, but added in fp32.

  std::span<std::byte> bytes() const {
    return std::visit([](auto all) -> std::span<std::byte> { return std::as_writable_bytes(all); },
                      values);
  }
};

// `all` has one equal part for each worker, in rank order. Each worker fills its own part first.
struct AllGather {
  std::span<std::byte> all;
};

// Part i of `outgoing` goes to worker i, and part i of `incoming` comes from it.
struct AllToAll {
  std::span<const std::byte> outgoing;
  std::span<std::byte> incoming;
};

struct Broadcast {
  std::span<std::byte> bytes;
  int root = 0;
};

using Collective = std::variant<AllReduce, AllGather, AllToAll, Broadcast>;

class Group;
class ParameterStore;

// An Ending says why a job ends.
struct Ending {
  // This says which process has printed the reason so far.
  enum class Printer { nobody, this_process, another_process };

  ExitStatus status;
  std::string reason{};
  Printer printed_by = Printer::nobody;
};

// This is thrown when the job continues in a new generation. It is not an Error, so that handlers
// of errors let it pass on to the recovery code.
class MembershipChange : public std::exception {
 public:
  const char* what() const noexcept override { return "the job's processes have changed"; }
};

// This is thrown when the job has ended for any reason other than an error in this process.
class PeerFailure : public Error {
 public:
  explicit PeerFailure(const Ending& cause) : Error(cause.status, cause.reason), ending(cause) {}
  Ending ending;
};

class Exchange {
 public:
  using Ticket = Index;
  using Seconds = std::chrono::duration<double>;

  // One collective may carry at most this much for each worker.
  static constexpr Index kMaxBytes = Index{1} << 30;

  virtual ~Exchange() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // The buffers belong to the exchange until `wait` for this or a later ticket has returned or
  // thrown, or until `abort` has returned.
  [[nodiscard]] virtual Ticket start(const Collective& collective) = 0;
  // Aborts and throws MembershipChange, PeerFailure or Failure if the collective cannot finish.
  virtual void wait(Ticket ticket) = 0;
  // `set_timeout` limits the wait for a live worker, and `set_peer_timeout` that for a heartbeat.
  virtual void set_timeout(Seconds timeout) = 0;
  virtual void set_peer_timeout(Seconds /*timeout*/) {}
  // Returns true once no more collectives can finish. `check` then throws as `wait` does.
  virtual bool is_interrupted() { return false; }
  virtual void check() {}

  // Abandons all collectives. Only a group's exchange works again, in its next generation.
  virtual void abort() noexcept = 0;

  // Ends the job by agreement. All workers must call this, and no collective may follow.
  virtual void leave(const Ending& /*ending*/) {}
  // Returns null unless the exchange goes through parameter servers.
  virtual ParameterStore* store() { return nullptr; }
  // Returns null if the set of workers is fixed, as under MPI.
  virtual Group* group() { return nullptr; }

  void run(const Collective& collective) { wait(start(collective)); }
  bool is_chief() const { return rank() == 0; }

  Activity activity;
};

std::unique_ptr<Exchange> make_single_worker_exchange();

}  // namespace trainerd::inline comm
