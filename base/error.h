#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace trainerd {

enum class ExitStatus { done = 0, failed = 1, bad_input = 2, stopped = 75 };

// Something a user can act on. The message says what is wrong, where, and what to do.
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
// The job was sound, but the disk, the network or the arithmetic let it down.
using Failure = ErrorWith<ExitStatus::failed>;

// Guards against our own bugs. Stays on in release builds.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(std::string("broken invariant: ") + invariant);
}

}  // namespace trainerd
