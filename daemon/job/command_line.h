#pragma once

#include <vector>

#include "daemon/job/settings.h"

namespace trainerd {

struct Command {
  Settings given;
  std::string answer;  // To --help or --version. If there is one, nothing is to be run.
  std::vector<std::string> operands{};
};

// One of trainerd's commands.
struct Usage {
  std::string program;
  std::string summary;
  std::string footer;
  Settings::Filter takes;
  std::size_t most_operands = 0;  // Words that are no flag and no flag's value.

  static Usage of_training();
};

// As --help gives them.
std::string type_name(const Flag& flag);
std::string help_for(const Flag& flag);

// Reads flags as tf_cnn_benchmarks does: --name=value or --name value, with one dash or two,
// --noname for a boolean, and --flagfile. The last repeat wins. Other tools' flags are translated,
// and a model file is read. Throws BadInput.
Command parse_command_line(const std::vector<std::string>& words,
                           const Usage& usage = Usage::of_training());

}  // namespace trainerd
