// A flag file holds command-line arguments. --flagfile and --recipe each name one.
#pragma once

#include <optional>

#include "base/file.h"
#include "daemon/config/flags.h"

namespace trainerd::config {

struct FlagFile {
  std::vector<std::string> words;
  // A run writes all its settings into its `flags` file, including those that nobody asked for.
  bool is_from_run = false;
  Index bytes = 0;

  // Skips comments, and takes the quotes off a value. Throws BadInput.
  static FlagFile read(const Path& path);
};

// Returns the line that FlagFile::read takes for this value, or nothing if no line can hold it.
std::optional<std::string> flag_file_line(const Flag& flag, const std::string& value);

}  // namespace trainerd::config
