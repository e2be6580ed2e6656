// The simulator drives the real membership and exchange code through seeded faults.
// docs/reliability.md describes it.

#include <fmt/core.h>

#include <map>

#include "base/text.h"
#include "tests/simulator/history.h"
#include "tests/simulator/scenarios.h"

namespace trainerd::simulated {
namespace {

constexpr const char* kUsage =
    "usage: simulator [--plant=quorum|generation|late-news] seeds COUNT [FIRST]\n"
    "       simulator [--plant=quorum|generation|late-news] replay SEED\n"
    "       simulator scaling\n";

const std::map<std::string, PlantedBug> kBugFlags{{"--plant=quorum", PlantedBug::quorum},
                                                  {"--plant=generation", PlantedBug::generation},
                                                  {"--plant=late-news", PlantedBug::late_news}};

int run_seeds(Index first, Index count, const RunOptions& options, const std::string& program) {
  Totals totals;
  for (Index seed = first; seed < first + count; ++seed) {
    try {
      run_seed(seed, options, totals);
    } catch (const Violation& violation) {
      fmt::print("seed {0}: {1}\nReplay it with `{2} replay {0}`\n", seed, violation.what(),
                 program);
      return 1;
    }
  }
  fmt::print(
      "{} seeds passed, with up to {} workers, {} faults and {} generations. {} jobs lost too much "
      "to continue, and resumed from a checkpoint\n",
      count, totals.max_workers, totals.faults, totals.generations, totals.restarts);
  return 0;
}

int run(std::vector<std::string> words) {
  RunOptions options;
  std::string program = "simulator";
  if (!words.empty() && kBugFlags.contains(words[0])) {
    options.bug = kBugFlags.at(words[0]);
    program += " " + words[0];
    words.erase(words.begin());
  }
  const auto number = [&](std::size_t i) {
    return i < words.size() ? parse_number<Index>(words[i]).value_or(-1) : 0;
  };
  const std::string command = words.empty() ? "" : words[0];
  if (command == "scaling") return show_scaling(), 0;
  if (words.size() >= 2 && number(1) >= 0 && number(2) >= 0) {
    options.traces = command == "replay";
    if (command == "seeds") return run_seeds(number(2), number(1), options, program);
    if (command == "replay") return run_seeds(number(1), 1, options, program);
  }
  fmt::print(stderr, "{}", kUsage);
  return 2;
}

}  // namespace
}  // namespace trainerd::simulated

int main(int argc, char** argv) { return trainerd::simulated::run({argv + 1, argv + argc}); }
