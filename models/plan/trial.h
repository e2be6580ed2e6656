// A trial runs a candidate beside the kernels that it would replace, on the device and with the
// same random operands. It compares all of their results, and then times both.
#pragma once

#include "kernels/device.h"
#include "kernels/no_engine.h"
#include "models/plan/plan.h"

namespace trainerd::inline models {

struct TrialSetup {
  const Model& model;
  const Device& device;
  Index samples;
  Mode mode;
  bool is_timed = true;     // Otherwise a candidate only has to be right.
  bool uses_graphs = true;  // Both sides are timed as CUDA graphs, as a step runs.
};

struct Verdict {
  enum class Outcome { kept, slower, wrong, unavailable };

  Outcome outcome;
  // For a kept candidate this names the engines that passed. For a wrong one it says what differed.
  std::string detail{};
};

// Both trials throw NoEngine if a library cannot run the candidate, and NoRoomForTrial.
class NoRoomForTrial : public Failure {
 public:
  using Failure::Failure;
};

// The two subgraphs must have the same inputs, outputs and parameters.
Verdict try_form(const TrialSetup& setup, const Subgraph& plain, const Subgraph& candidate);
// This compares converting all of a plan's weights in one launch with one launch for each layer.
Verdict try_weight_launches(const TrialSetup& setup, const Plan& plan);

}  // namespace trainerd::inline models
