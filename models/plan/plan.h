// A plan lists the kernels that a slice (micro-batch) of one size runs, and where each buffer lies
// in the arena. Planning touches no tensor memory, so a job's needs are known in advance.
#pragma once

#include <memory>

#include "kernels/backend.h"
#include "models/graph/model.h"
#include "models/plan/arena.h"

namespace trainerd::inline models {

enum class Mode { training, inference };

// A BufferId indexes Plan::buffers.
using BufferId = Index;
constexpr BufferId kNoBuffer = -1;

// A task is one pass of one node's kernel.
struct Task {
  Index node = 0;
  std::vector<BufferId> inputs{};
  BufferId output = kNoBuffer;
  BufferId saved = kNoBuffer;
  BufferId workspace = kNoBuffer;

  // The rest is for the backward pass.
  bool recomputes = false;  // The task only writes its output again, for the tasks that follow.
  BufferId output_gradient = kNoBuffer;
  BufferId second_output_gradient = kNoBuffer;
  std::vector<BufferId> input_gradients{};
  // A value with several readers gets a gradient from each, and a Merge adds a later one to the
  // first. A kernel with Needs::adds_second_gradient saves one Merge.
  struct Merge {
    BufferId from;
    BufferId into;
  };
  std::vector<Merge> merges{};
  // After this task, the step's sum is complete from this offset to its end.
  Index complete_from = 0;
};

struct Plan {
  Index samples = 0;
  std::vector<std::unique_ptr<Kernel>> kernels;  // Each node has one.
  std::vector<Task> forward;
  std::vector<Task> backward;

  std::vector<Buffer> buffers;
  BufferId images = kNoBuffer;
  BufferId losses = kNoBuffer;
  BufferId loss_gradient = kNoBuffer;
  Index arena_bytes = 0;
};

// Fusion folds adds into the batch norms before them, and ReLUs into batch norms, convolutions and
// dense layers, if the back end has such a kernel and nothing else reads the value between. Tensors
// and values keep their numbers.
Model fuse(Model model, const Backend& backend);

// This derives the backward pass and places every buffer by its lifetime. It throws BadInput for a
// layer that the back end does not support.
Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode);

}  // namespace trainerd::inline models
