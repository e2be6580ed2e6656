#pragma once

#include <vector>

#include "daemon/job/settings.h"

namespace trainerd {

struct Command {
  Settings given;
  std::string answer;  // To --help or --version. If there is one, nothing is to be run.
};

// One of trainerd's commands.
struct Usage {
  std::string program;
  std::string summary;
  std::string footer;
  Settings::Filter takes;

  static Usage of_training();
};

// Reads flags as tf_cnn_benchmarks does: --name=value or --name value, with one dash or two,
// --noname for a boolean, and --flagfile. The last repeat wins. Throws BadInput.
Command parse_command_line(const std::vector<std::string>& words,
                           const Usage& usage = Usage::of_training());

}  // namespace trainerd
