// BadRecords counts the distinct corrupt records that a run has met, and logs each of them once.

#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

// A BadSample passed indexing, but failed when it was read or decoded.
struct BadSample {
  bool is_for_training;
  Index index;
  std::string message;  // The message begins with the sample's name.

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated code.
  auto operator<=>(const BadSample&) const = default;
};

std::string encode(const std::vector<BadSample>& samples);
std::vector<BadSample> decode_bad_samples(std::string_view text);

class BadRecords {
 public:
  BadRecords() = default;
  // `errors` are the records that indexing skipped.
  explicit BadRecords(const std::vector<std::string>& errors);

  // This sorts the samples, so that the log does not depend on which worker found which.
  void add(std::vector<BadSample> samples);

  Index count() const { return index_errors_ + std::ssize(samples_); }

  // Checkpoints store this text, and workers that join receive it.
  std::string serialize() const;
  // This logs nothing, because the worker that found the samples has logged them.
  void merge(std::string_view saved);
  static std::vector<Index> samples_in(std::string_view saved, bool is_for_training);

 private:
  void log(const std::string& message);

  Index index_errors_ = 0;
  Index logged_ = 0;
  std::set<Index> samples_;  // Validation sample i is stored as -1 - i.
};

}  // namespace trainerd::inline data
