#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

// A sample that turned out to be bad when it was read.
struct BadSample {
  bool is_for_training;
  Index index;
  std::string message;  // With its name.

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated code.
  auto operator<=>(const BadSample&) const = default;
};

std::string encode(const std::vector<BadSample>& samples);
std::vector<BadSample> decode_bad_samples(std::string_view text);

// The distinct bad records that a run has met. Each is named in the log once.
class BadRecords {
 public:
  BadRecords() = default;
  // These were found while indexing.
  explicit BadRecords(const std::vector<std::string>& flaws);

  // In an order that does not depend on which worker found which.
  void add(std::vector<BadSample> samples);

  Index count() const { return flaws_ + std::ssize(samples_); }

  // For a checkpoint, and from one.
  std::string saved() const;
  // Takes what another worker has saved, and has named.
  void adopt(std::string_view saved);
  static std::vector<Index> samples_in(std::string_view saved, bool is_for_training);

 private:
  void name(const std::string& message);

  Index flaws_ = 0;
  Index named_ = 0;
  std::set<Index> samples_;  // Those of the validation are below zero.
};

}  // namespace trainerd
