// An audit looks for likely mistakes in data that was read without error, such as validation images
// that are also training images. A run audits a sample, and `trainerd data check` audits it all.

#pragma once

#include "data/discovery/audit_blanks.h"
#include "data/discovery/audit_duplicates.h"

namespace trainerd::inline data {

// The names in a Finding are already escaped for printing.
struct Finding {
  std::string kind;  // Scripts match this, so it must not change.
  Index count = 0;
  std::string message;
  // Each case names one image, or two that are the same. A full audit has all the cases.
  std::vector<std::vector<std::string>> cases{};
  // A rare fault touches too few images to change a result. Many public data sets have some.
  bool is_rare = false;
};

// This takes one pass over the index, and reads a few hundred images at most. It throws Error if
// the storage fails.
std::vector<Finding> audit_sample(const Data& data);

class FullAudit {
 public:
  explicit FullAudit(const Data& data);

  // This decodes the whole image, and throws BadRecord if it is bad. Threads may add different
  // samples at the same time.
  void add(const Dataset& split, Index sample, const StoredImage& image);
  std::vector<Finding> findings() const;

 private:
  const Data& data_;
  BothSplits samples_;
  std::vector<std::optional<std::uint64_t>> hashes_;  // A bad image has none.
  std::vector<Appearance> appearances_;
};

}  // namespace trainerd::inline data
