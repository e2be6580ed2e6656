// This header has JoinConfig: what a new worker needs in order to get ready, by itself, for a job
// that is already running.
#pragma once

#include "daemon/store/checkpoint.h"

namespace trainerd::train {

struct JoinConfig {
  store::RunRecord record;   // This describes the run as it was when the job started.
  std::string precision;     // The job's devices chose this precision.
  std::string requirements;  // Each line is something that all workers must have alike.

  std::string encode() const;
  static JoinConfig decode(std::string_view text);
  // Throws BadInput with the first difference.
  void require(const std::string& own_requirements) const;
};

}  // namespace trainerd::train
