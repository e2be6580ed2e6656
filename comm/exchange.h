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

namespace trainerd {

// In place. Every worker ends with the same bits.
struct Sum {
  std::variant<std::span<float>, std::span<std::int64_t>> values;
  bool travels_as_bf16 = false;  // For floats. Terms and the sum are rounded, but added in fp32.

  std::span<std::byte> bytes() const {
    return std::visit([](auto all) -> std::span<std::byte> { return std::as_writable_bytes(all); },
                      values);
  }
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

class Group;
class Store;

// Why a job ends.
struct Ending {
  ExitStatus status;
  std::string reason{};
  bool was_reported = false;  // By another process.
};

// The job goes on, but not in this generation. It is no Error, so it passes all who handle those.
class Regrouping : public std::exception {
 public:
  const char* what() const noexcept override { return "the job's processes have changed"; }
};

// The job has ended, other than by an error of this process.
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
  // Throws Regrouping, PeerFailure or Failure, and aborts, if the collective cannot finish.
  virtual void wait(Ticket ticket) = 0;
  // For a worker that is alive, and for one that sends no heartbeat.
  virtual void set_timeout(Seconds timeout) = 0;
  virtual void set_peer_timeout(Seconds /*timeout*/) {}
  // Whether no more collectives can finish. `check` then throws as `wait` does.
  virtual bool is_interrupted() { return false; }
  virtual void check() {}

  // Gives up all collectives: for good, or in a group for this generation.
  virtual void abort() noexcept = 0;

  // A collective, for an end that all workers have come to. No other may follow.
  virtual void leave(const Ending& /*ending*/) {}
  // Null unless the exchange goes through servers.
  virtual Store* store() { return nullptr; }
  // Null where the workers are fixed.
  virtual Group* group() { return nullptr; }

  void run(const Collective& collective) { wait(start(collective)); }
  bool is_chief() const { return rank() == 0; }

  Activity activity;
};

// For a job of one worker.
std::unique_ptr<Exchange> make_lone_exchange();

}  // namespace trainerd
