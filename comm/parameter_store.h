// In asynchronous training the parameter servers hold the model, and a ParameterStore is a worker's
// access to it. The model is cut into parts, which are assigned to the servers round-robin. A part
// has a few rows of bytes, for its weights and optimizer state. No call waits for another worker.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::inline comm {

class ParameterStore {
 public:
  static constexpr Index kPartBytes = 256 << 10;
  static constexpr int kMaxRows = 4;

  using Rows = std::span<std::vector<std::byte>>;
  // A Rule applies an update on a server. It throws Failure if its arguments do not match.
  using Rule =
      std::function<void(Rows rows, std::span<std::byte> operand, std::string_view recipe)>;

  struct Call {
    enum class Kind { put, get, update };  // An update applies the Rule and returns row 0.

    Kind kind;
    Index part;
    int row = 0;
    std::span<const std::byte> outgoing{};
    std::span<std::byte> incoming{};
  };

  virtual ~ParameterStore() = default;

  // Blocks until all calls are answered, and throws as Exchange::wait does. `recipe` holds the
  // optimizer's settings, which the servers pass to the Rule.
  virtual void call(std::span<const Call> calls, const std::string& recipe) = 0;
};

}  // namespace trainerd::inline comm
