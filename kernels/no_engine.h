// A kernel throws NoEngine if a library, such as cuDNN, cannot do what the kernel asks of it.
#pragma once

#include "base/error.h"

namespace trainerd::inline kernels {

class NoEngine : public Failure {
 public:
  using Failure::Failure;
};

}  // namespace trainerd::inline kernels
