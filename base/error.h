// Errors are exceptions that carry a message for the user and the program's exit status.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace trainerd {

enum class ExitStatus { done = 0, failed = 1, bad_input = 2, stopped = 75 };

// An Error is one that the user can act on. Its message says what is wrong, where, and what to do.
class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

template <ExitStatus Status>
class ErrorWith : public Error {
 public:
  template <class... Args>
  explicit ErrorWith(fmt::format_string<Args...> format, Args&&... args)
      : Error(Status, fmt::format(format, std::forward<Args>(args)...)) {}
};

// The job cannot run as it was given.
using BadInput = ErrorWith<ExitStatus::bad_input>;
// The job was valid, but the disk, the network or the arithmetic failed.
using Failure = ErrorWith<ExitStatus::failed>;
// A write met a full disk or a quota, so it may succeed later.
class DiskFull : public Failure {
 public:
  using Failure::Failure;
};

// Checks an invariant of our own code. Unlike assert, it stays on in release builds.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(std::string("broken invariant: ") + invariant);
}

}  // namespace trainerd
