// This header asks sinfo what the nodes of a SLURM partition have.
#pragma once

#include <optional>
#include <string>

#include "base/index.h"

namespace trainerd::cluster {

// These are the resources that every suitable node has.
struct NodeShape {
  Index cpus = 0;
  Index cpus_per_core = 1;  // Most sites count each hardware thread as a CPU.
  Index gpus = 0;
};

struct PartitionShape {
  std::optional<NodeShape> any_node;  // It is empty if sinfo reports no such partition.
  std::optional<NodeShape> gpu_node;  // This covers only the nodes that have GPUs.
  bool has_nodes_without_gpus = false;

  // `partitions` is a list with commas. An empty one means the cluster's default.
  static PartitionShape of(const std::string& partitions);
};

// Counts the GPUs in a list like "gpu:a100:4(S:0,1),mps:400".
Index gpus_in(const std::string& resources);

}  // namespace trainerd::cluster
