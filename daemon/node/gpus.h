// A daemon asks nvidia-smi about the GPUs, so that it never loads the driver or holds a GPU itself.
#pragma once

#include <string>
#include <vector>

namespace trainerd::node {

struct NodeGpu {
  std::string uuid;
  bool is_busy;  // A process of any user counts.
};

// Returns the GPUs that $CUDA_VISIBLE_DEVICES allows, or none if nvidia-smi is missing.
std::vector<NodeGpu> query_gpus();

}  // namespace trainerd::node
