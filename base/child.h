#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace trainerd {

struct ChildOptions {
  std::vector<std::string> words;                  // The first is looked up in PATH.
  std::map<std::string, std::string> variables{};  // On top of ours.
  std::map<int, int> descriptors{};                // Its numbers, and ours that they stand for.
  bool has_own_session = false;                    // Out of reach of the terminal's signals.
  bool outlives_us = false;         // Otherwise it is killed when the thread that started it ends.
  bool has_only_variables = false;  // It inherits none of ours.
  bool holds_signals = false;       // They wait until it has set its handlers.
};

// A process that we started.
class Child {
 public:
  // Throws Failure if the program cannot be run.
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  // Nothing while it runs, and minus the signal that killed it.
  std::optional<int> status();
  std::optional<int> wait(double seconds);
  void signal(int number);

 private:
  pid_t pid_;
  bool outlives_us_;
  std::optional<int> status_;
};

std::pair<Descriptor, Descriptor> socket_pair();
// What has come, or "" if nothing does in time. Nothing at the end.
std::optional<std::string> read_some(const Descriptor& from, double seconds,
                                     std::size_t most = 4096);
// Nothing if the program is missing, fails or takes too long.
std::optional<std::string> output_of(const std::vector<std::string>& words, double seconds);

}  // namespace trainerd
