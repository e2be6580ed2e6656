// An Account says what was read from where, and what was left unused. Every run prints it.

#pragma once

#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

struct Account {
  // A Reading describes one split. Its phrases complete "images from" and "labels from".
  struct Reading {
    std::string split;  // It is "training" or "validation".
    Index images = 0;
    std::string images_from;
    std::string labels_from;
  };

  struct Unused {
    std::string path;     // It is the absolute path of a table, a list, a shard or a folder.
    std::string message;  // This whole sentence names the path and says why it is unused.
    bool is_partly_used = false;  // Then only what the message names is unused.
  };

  std::vector<Reading> readings;
  std::string class_names_from;  // It is empty if the labels themselves are the names.
  std::vector<Unused> unused;

  // Returns a line for each reading, and one for the class names if they come from elsewhere.
  std::vector<std::string> reading_lines() const;
};

}  // namespace trainerd::inline data
