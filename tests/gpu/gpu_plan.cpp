// This prints what the doubles count in a step of each model that it is given, for
// `scripts/bench gpu-plan`.

#include <fmt/core.h>

#include <span>

#include "tests/gpu/step_traffic.h"

int main(int count, char** arguments) {
  using namespace trainerd;
  for (const char* model : std::span(arguments + 1, count - 1)) {
    for (const Precision precision : {Precision::bf16, Precision::fp16}) {
      for (const Fusions fusions : {Fusions::plain, Fusions::candidates}) {
        const gpu_double::Tally tally = traffic_of_a_step(model, precision, fusions);
        fmt::print("{} {} {} {} {}\n", model, name_of(precision),
                   fusions == Fusions::plain ? "plain" : "candidates", tally.launches, tally.bytes);
      }
    }
  }
}
