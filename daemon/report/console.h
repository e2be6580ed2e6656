#pragma once

#include <fmt/core.h>

#include <cstdio>

#include "daemon/worker/worker.h"

namespace trainerd {

// At once, since someone may be watching a pipe. A reader that has gone away does not end a run.
inline void print_now(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

inline std::string accuracy_lines(const Evaluation& score, bool with_balanced) {
  return fmt::format("Accuracy @ 1 = {:.4f} Accuracy @ 5 = {:.4f} [{:.0f} examples]\n",
                     score.top1 / score.samples, score.top5 / score.samples, score.samples) +
         (with_balanced ? fmt::format("Balanced accuracy = {:.4f}\n", score.balanced_top1) : "");
}

inline std::string total_line(double images_per_sec) {
  return fmt::format("total images/sec: {:.2f}\n", images_per_sec);
}

}  // namespace trainerd
