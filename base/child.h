// This header starts subprocesses, waits for them and reads their output.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace trainerd {

struct ChildOptions {
  std::vector<std::string> words;                  // This is argv. PATH locates the program.
  std::map<std::string, std::string> variables{};  // These are added to the environment.
  std::map<int, int> descriptors{};                // This maps the child's descriptors to ours.
  bool has_own_session = false;     // The terminal's signals then do not reach the child.
  bool outlives_parent = false;     // Otherwise it dies with the thread that started it.
  bool clears_environment = false;  // The child then has only `variables`.
  bool is_own_program = false;  // It runs this process's own file, even if that has been replaced.
  bool blocks_signals = false;  // Signals stay pending until the child has set its handlers.
};

class Child {
 public:
  // Throws Failure if the program cannot be run.
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  // Both return the exit code or the negated signal number, and nullopt while the child runs.
  std::optional<int> status();
  std::optional<int> wait(double seconds);
  void signal(int number);

 private:
  pid_t pid_;
  bool outlives_us_;
  std::optional<int> status_;
};

std::pair<Descriptor, Descriptor> socket_pair();
// Returns the bytes that have arrived, "" on a timeout, and nullopt at the end of the stream.
std::optional<std::string> read_some(const Descriptor& from, double seconds,
                                     std::size_t max_bytes = 4096);
// Returns a command's standard output, or nullopt if it is missing, fails or times out.
std::optional<std::string> output_of(const std::vector<std::string>& words, double seconds);

}  // namespace trainerd
