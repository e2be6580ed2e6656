// Every fused or rearranged form of a GPU's kernels is a *candidate*. It is used for a layer only
// if it wins a trial there, on the card and at the run's real shapes. So a form that is slow or
// wrong on some card can cost start-up time, but not speed or correctness.
#pragma once

#include <array>

#include "models/plan/trial.h"

namespace trainerd::inline models {

struct Choices {
  Subgraph graph;
  std::array<Index, 4> counts{};  // Each candidate counts once for each layer, by its outcome.
  Index trials = 0;               // The other verdicts were cached, or were those of a like layer.
  std::vector<std::string> faults{};  // Each wrong candidate has a sentence here.

  Index count(Verdict::Outcome outcome) const { return counts[static_cast<int>(outcome)]; }
};

// Verdicts are cached in the device's folder. This throws Failure if a candidate leaves the device
// unusable. The cache then keeps the next run from trying it.
Choices choose_candidates(const TrialSetup& setup);

}  // namespace trainerd::inline models
