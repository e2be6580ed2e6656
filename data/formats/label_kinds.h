// These tools judge labels: whether they are classes at all, and whether two sources agree on them.

#pragma once

#include <map>
#include <set>

#include "data/formats/scan.h"

namespace trainerd::inline data {

// Returns the rest of a sentence about a table whose labels are measurements, tags or identifiers.
// For labels that look like classes, it returns "".
std::string objection_to_labels(const Scan& scan, std::string_view heading);
// This does the same from the distinct labels alone. `source` is a phrase like "the column
// 'label'".
std::string objection_to_values(const std::set<Label>& labels, Index rows, std::string_view heading,
                                std::string_view source);
// Returns a note on numbers that could be classes or measurements alike, or else "".
std::string doubt_about_labels(const Scan& scan);

// A LabelComparison takes the two labels of each image, and says how the two sources relate.
class LabelComparison {
 public:
  void add(const std::string& ours, const std::string& theirs, std::string_view image);

  Agreement agreement() const;
  bool is_empty() const { return pairs_.empty(); }
  // Returns, for a disagreement, a phrase like "a/1.jpg is 'cat' in OURS and 'dog' in THEIRS".
  std::string example(std::string_view ours, std::string_view theirs) const;

 private:
  using Pair = std::pair<std::string, std::string>;

  std::optional<Pair> conflict() const;
  bool is_one_to_one() const;

  std::map<Pair, std::string> pairs_;  // Each pair of labels has its first image.
  std::set<std::string> ours_;
  std::set<std::string> theirs_;
};

}  // namespace trainerd::inline data
