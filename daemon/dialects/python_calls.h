#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

// What a Python expression comes to, where that takes no more than arithmetic.
struct PythonValue {
  std::optional<double> number{};
  bool is_integer = false;
  std::string text{};      // Of a string.
  std::string function{};  // Of a call, which is not made.
  Index line = 0;
  // By their names, or else by their places as "0", "1" and so on.
  std::vector<std::string> names{};
  std::vector<PythonValue> arguments{};

  // Null if it is given neither way.
  const PythonValue* argument(const std::string& name, int place) const;
};

// The calls in a Paddle config that has only imports, assignments, calls, and branches on a
// variable. `get_config_arg` answers from `config_args`. Throws BadInput with the line.
std::vector<PythonValue> calls_in(std::string_view source,
                                  const std::map<std::string, std::string>& config_args);

}  // namespace trainerd
