// A plan lists the kernels that a slice (micro-batch) of one size runs, and where each buffer lies
// in the arena. Planning touches no tensor memory, so a job's needs are known in advance.
#pragma once

#include <memory>

#include "kernels/backend.h"
#include "models/plan/arena.h"
#include "models/plan/subgraph.h"

namespace trainerd::inline models {

// A BufferId indexes Plan::buffers.
using BufferId = Index;
constexpr BufferId kNoBuffer = -1;

// A value with several readers gets a gradient from each, and a Merge adds a later one to the
// first. A kernel with Needs::adds_second_gradient saves one Merge.
struct Merge {
  BufferId from;
  BufferId into;
};

// A task is one pass of one kernel. Operands describes its buffers.
struct KernelTask {
  Index kernel = 0;
  std::vector<BufferId> inputs{};
  BufferId output = kNoBuffer;
  BufferId side_output = kNoBuffer;
  std::vector<BufferId> input_moments{};
  BufferId output_moments = kNoBuffer;
  std::optional<Index> weights{};  // It indexes PlannedWeights::layers.
  BufferId saved = kNoBuffer;
  BufferId workspace = kNoBuffer;

  // The rest is for the backward pass.
  bool recomputes = false;  // The task only writes its output again, for the tasks that follow.
  BufferId output_gradient = kNoBuffer;
  BufferId second_output_gradient = kNoBuffer;
  BufferId side_gradient = kNoBuffer;
  std::vector<BufferId> input_gradients{};
  std::vector<Merge> merges{};
  // After this task, the step's sum is complete from this offset to its end.
  Index complete_from = 0;
};

// A port is a value that enters or leaves a plan.
struct Port {
  Value value = 0;
  BufferId buffer = kNoBuffer;
  BufferId gradient = kNoBuffer;
  BufferId moments = kNoBuffer;
};

// The working copies of all layers share one buffer, and so do their gradients.
struct PlannedWeights {
  std::vector<WeightPlaces> layers;
  BufferId copies = kNoBuffer;
  BufferId gradients = kNoBuffer;
};

struct Plan {
  Index samples = 0;
  Subgraph graph;
  std::vector<std::unique_ptr<Kernel>> kernels;  // Each node of the graph has one.
  std::vector<KernelTask> forward;
  std::vector<Merge> output_merges;  // These come before the backward pass.
  std::vector<KernelTask> backward;

  std::vector<Buffer> buffers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  PlannedWeights weights;
  Index arena_bytes = 0;

  // This tunes every kernel, and returns the names of what they chose.
  std::string tune() const;
};

// Fusion folds adds into the batch norms before them, and ReLUs into batch norms, convolutions and
// dense layers, if the back end has such a kernel and nothing else reads the value between. It also
// drops the work on tokens that nothing reads. Tensors and values keep their numbers.
Model fuse(Model model, const Backend& backend);

// This derives the backward pass and places every buffer by its lifetime. It throws BadInput for a
// layer that the back end does not support. The plan runs the layers after `input`.
Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode,
               Value input = kImages);

// A plan that keeps its ports can run again on the same inputs, and its results can be read.
enum class Ports { reused, kept };
Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode, Subgraph graph,
               Ports ports);

}  // namespace trainerd::inline models
