// This is the one parser of flags. It reads a command line, with the flag files and the recipe that
// it names, into Settings, and checks each value against the table in flags.cpp.
#pragma once

#include <vector>

#include "daemon/config/settings.h"

namespace trainerd::config {

// A Syntax says which flags and operands a command accepts.
struct Syntax {
  enum class TrainingFlags { none, without_placement, all };

  std::string_view flags{};  // Both lists have spaces between the names.
  std::string_view shared_flags{};
  std::size_t max_operands = 0;
  // A command that places the workers itself accepts only the launch flags that count them.
  TrainingFlags training_flags = TrainingFlags::none;
  const char* leading_flag = nullptr;  // A first word with no dash is the value of this flag.

  bool lists(const Flag& flag) const;
  bool accepts(const Flag& flag) const;
};

constexpr Syntax kTrainingSyntax{.training_flags = Syntax::TrainingFlags::all};

struct CommandLine {
  Settings given;
  std::vector<std::string> operands{};  // These words are neither flags nor their values.
  bool wants_help = false;
  bool wants_version = false;
};

// Reads flags as tf_cnn_benchmarks does: --name=value or --name value, with one dash or two, and
// --noname for a boolean. The last flag wins, as docs/settings.md says. It also translates other
// tools' flags and reads a model file. Throws BadInput, whose message points to `program --help`.
CommandLine parse_command_line(const std::vector<std::string>& words,
                               const Syntax& syntax = kTrainingSyntax,
                               std::string_view program = "trainerd");

}  // namespace trainerd::config
