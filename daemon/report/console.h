// These result lines appear on every console. Scripts read them, so their form is fixed.
#pragma once

#include "base/console.h"
#include "daemon/report/sink.h"

namespace trainerd::report {

inline std::string score_lines(const Evaluation& score, const config::RunConfig& config) {
  if (config.classifies()) {
    return fmt::format("Accuracy @ 1 = {:.4f} Accuracy @ 5 = {:.4f} [{:.0f} examples]\n",
                       score.top1 / score.samples, score.top5 / score.samples, score.samples) +
           (config.input.balances_classes
                ? fmt::format("Balanced accuracy = {:.4f}\n", score.balanced_top1)
                : "");
  }
  std::string line;
  for (const Metric& metric : score.metrics)
    line += fmt::format("{} = {:#.5g} ", printable(metric.title), metric.value);
  return fmt::format("{}[{:.0f} examples]\n", line, score.samples);
}

inline std::string total_line(double images_per_sec) {
  return fmt::format("total images/sec: {:.2f}\n", images_per_sec);
}

}  // namespace trainerd::report
