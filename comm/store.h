#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

// What servers hold in an asynchronous job: parts, each with a few rows of bytes. The parts are
// dealt out to the servers in turn. One worker's calls need none of the others.
class Store {
 public:
  static constexpr Index kPartBytes = 256 << 10;
  static constexpr int kMostRows = 4;

  using Rows = std::span<std::vector<std::byte>>;
  // Runs on a server. Throws Failure if its arguments do not fit each other.
  using Rule =
      std::function<void(Rows rows, std::span<std::byte> operand, std::string_view recipe)>;

  struct Call {
    enum class Kind { put, get, update };  // An update applies the rule, and gets row 0.

    Kind kind;
    Index part;
    int row = 0;
    std::span<const std::byte> outgoing{};
    std::span<std::byte> incoming{};
  };

  virtual ~Store() = default;

  // Returns when all are answered. Throws as Exchange::wait does.
  virtual void call(std::span<const Call> calls, const std::string& recipe) = 0;
};

}  // namespace trainerd
