#pragma once

#include <fmt/core.h>

#include <cstdio>

#include "models/program.h"

namespace trainerd {

// At once, since someone may be watching a pipe. A reader that has gone away does not end a run.
inline void print_now(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

inline std::string accuracy_line(const Score& score) {
  return fmt::format("Accuracy @ 1 = {:.4f} Accuracy @ 5 = {:.4f} [{:.0f} examples]\n",
                     score.top1 / score.samples, score.top5 / score.samples, score.samples);
}

inline std::string total_line(double images_per_sec) {
  return fmt::format("total images/sec: {:.2f}\n", images_per_sec);
}

}  // namespace trainerd
