#pragma once

#include "daemon/folder/checkpoint.h"

namespace trainerd {

// What a worker needs to get ready, by itself, for a job that already runs.
struct Briefing {
  RunRecord record;       // As at the job's start.
  std::string precision;  // That its GPUs chose.
  std::string terms;      // A line for each thing that all workers must have the same.

  std::string encode() const;
  static Briefing decode(std::string_view text);
  // Throws BadInput with the first difference.
  void require(const std::string& own_terms) const;
};

}  // namespace trainerd
