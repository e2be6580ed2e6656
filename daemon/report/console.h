// These result lines appear on every console. Scripts read them, so their form is fixed.
#pragma once

#include "base/console.h"
#include "daemon/report/sink.h"

namespace trainerd::report {

inline std::string accuracy_lines(const Evaluation& score, bool with_balanced) {
  return fmt::format("Accuracy @ 1 = {:.4f} Accuracy @ 5 = {:.4f} [{:.0f} examples]\n",
                     score.top1 / score.samples, score.top5 / score.samples, score.samples) +
         (with_balanced ? fmt::format("Balanced accuracy = {:.4f}\n", score.balanced_top1) : "");
}

inline std::string total_line(double images_per_sec) {
  return fmt::format("total images/sec: {:.2f}\n", images_per_sec);
}

}  // namespace trainerd::report
