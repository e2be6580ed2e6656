#pragma once

#include "base/error.h"

namespace trainerd {

// A write has met a full disk or a quota, so it may work later.
class DiskFull : public Failure {
 public:
  using Failure::Failure;
};

}  // namespace trainerd
