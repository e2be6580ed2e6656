// Drives the product's membership and exchange through seeded faults. See docs/reliability.md.

#include <fmt/core.h>

#include "base/stopwatch.h"
#include "base/text.h"
#include "tests/simulator/history.h"
#include "tests/simulator/scenarios.h"

namespace trainerd::simulated {
namespace {

int run_seeds(Index first, Index count, double seconds, bool traces) {
  Tally tally;
  Index seed = first;
  try {
    for (const Stopwatch clock; seed < first + count && clock.seconds() < seconds; ++seed) {
      run_seed(seed, traces, tally);
    }
  } catch (const Violation& violation) {
    fmt::print("seed {0}: {1}\nReplay it with `simulator replay {0}`\n", seed, violation.what());
    return 1;
  }
  fmt::print(
      "{} seeds passed, with up to {} workers, {} faults and {} generations. {} jobs lost too much "
      "to go on, and resumed from a checkpoint\n",
      seed - first, tally.most_workers, tally.faults, tally.generations, tally.restarts);
  return 0;
}

int run(const std::vector<std::string>& words) {
  constexpr Index kNoLimit = Index{1} << 40;
  const auto number = [&](std::size_t i) {
    return i < words.size() ? parse_number<Index>(words[i]).value_or(-1) : 0;
  };
  const std::string command = words.empty() ? "" : words[0];
  if (command == "scaling") return show_scaling(), 0;
  if (words.size() >= 2 && number(1) >= 0 && number(2) >= 0) {
    if (command == "seeds") return run_seeds(number(2), number(1), kNoLimit, false);
    if (command == "seconds")
      return run_seeds(number(2), kNoLimit, static_cast<double>(number(1)), false);
    if (command == "replay") return run_seeds(number(1), 1, kNoLimit, true);
  }
  fmt::print(
      stderr,
      "usage: simulator seeds COUNT [FIRST] | seconds TIME [FIRST] | replay SEED | scaling\n");
  return 2;
}

}  // namespace
}  // namespace trainerd::simulated

int main(int argc, char** argv) { return trainerd::simulated::run({argv + 1, argv + argc}); }
