#pragma once

#include <string>
#include <vector>

namespace trainerd {

struct NodeCard {
  std::string uuid;
  bool is_busy;  // With anyone's process.
};

// The GPUs that $CUDA_VISIBLE_DEVICES leaves. It asks nvidia-smi, so that a daemon holds neither
// the driver's memory nor a card. None where that is missing.
std::vector<NodeCard> survey_cards();

}  // namespace trainerd
