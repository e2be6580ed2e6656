// This header merges the flags of a command line in their order, so that the last one wins under
// any of its spellings.
#pragma once

#include "daemon/config/settings.h"

namespace trainerd::config {

struct Assignment {
  enum class Source { user, recipe, run };  // `run` is the `flags` file of a train folder.

  const Flag* flag;
  std::string value;  // An empty value takes the flag back.
  Source source = Source::user;
  bool is_typed = false;  // It stands on the command line itself, and not in a flag file.
};

// It also translates other tools' flags and reads a model file. Throws BadInput.
Settings settings_from(const std::vector<Assignment>& assignments);

// Leaves out the settings that a recipe, a run's `flags` file or another tool's defaults supplied.
Settings written_by_user(const Settings& given);

}  // namespace trainerd::config
