#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>

#include <vector>

#include "base/error.h"
#include "base/index.h"

namespace trainerd {

// In place. Every worker ends with the same bits.
struct Sum {
  std::variant<std::span<float>, std::span<std::int64_t>> values;
};

// `all` has one equal part for each worker, in rank order. Each starts with its own part filled.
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

using Collective = std::variant<Sum, AllGather, AllToAll, Broadcast>;

class Store;

// One of a job's processes.
struct Member {
  std::string host;
  Index pid;
};

// Why a job ends.
struct Ending {
  ExitStatus status;
  std::string reason{};
  int worker = -1;            // That caused it, if one did.
  bool was_reported = false;  // By that worker.
};

// Another process has ended the job.
class PeerFailure : public Error {
 public:
  explicit PeerFailure(const Ending& cause) : Error(cause.status, cause.reason), ending(cause) {}
  Ending ending;
};

// How a job's workers combine flat buffers. All must start the same collectives in the same order.
// They then run in the background, and finish in that order.
class Exchange {
 public:
  using Ticket = Index;
  using Seconds = std::chrono::duration<double>;

  // The most that one collective may carry for each worker.
  static constexpr Index kMostBytes = Index{1} << 30;

  virtual ~Exchange() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // The buffers belong to the exchange until `wait` for this or a later ticket has returned or
  // thrown, or until `abort` has returned.
  [[nodiscard]] virtual Ticket start(const Collective& collective) = 0;
  // Throws Failure or PeerFailure, and aborts, when the timeout passes or the collective cannot
  // finish.
  virtual void wait(Ticket ticket) = 0;
  virtual void set_timeout(Seconds timeout) = 0;

  // Gives up all collectives for good. Any thread may call it.
  virtual void abort() noexcept = 0;

  // Tells the servers how this worker ends. No collective may follow.
  virtual void leave(const Ending& /*ending*/) {}
  // Null unless the exchange goes through servers.
  virtual Store* store() { return nullptr; }
  virtual std::vector<Member> ps_members() const { return {}; }

  void run(const Collective& collective) { wait(start(collective)); }
  bool is_chief() const { return rank() == 0; }
};

// For a job of one worker.
std::unique_ptr<Exchange> make_lone_exchange();

}  // namespace trainerd
