// Evaluates the small subset of Python that Paddle configs use: imports, assignments, arithmetic,
// calls, collections, and branches on a variable. Calls are recorded, never made.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::config {

struct PythonValue {
  std::optional<double> number{};
  bool is_integer = false;
  std::string text{};      // Set for a string.
  std::string function{};  // Set for a call.
  Index line = 0;
  // Positional arguments are named "0", "1" and so on.
  std::vector<std::string> names{};
  std::vector<PythonValue> arguments{};

  // Returns null if the argument is given neither by name nor by position.
  const PythonValue* argument(const std::string& name, int position) const;
};

// `get_config_arg` looks its answer up in `config_args`. Throws BadInput with the line number.
std::vector<PythonValue> calls_in(std::string_view source,
                                  const std::map<std::string, std::string>& config_args);

}  // namespace trainerd::config
