#pragma once

#include <memory>

#include "kernels/backend.h"
#include "models/arena.h"
#include "models/model.h"

namespace trainerd {

enum class Mode { training, inference };

// Indexes Plan::buffers.
using BufferId = Index;
constexpr BufferId kNoBuffer = -1;

// One pass of one node's kernel.
struct Task {
  Index node = 0;
  std::vector<BufferId> inputs{};
  BufferId output = kNoBuffer;
  BufferId saved = kNoBuffer;
  BufferId workspace = kNoBuffer;

  // The rest is for the backward pass.
  bool recomputes = false;  // It only writes the output again, for the tasks that follow.
  BufferId output_gradient = kNoBuffer;
  BufferId second_output_gradient = kNoBuffer;
  std::vector<BufferId> input_gradients{};
  // A value with several readers gets a gradient from each. Later ones are added to the first,
  // but for one that the kernel of the value's writer adds as it reads.
  struct Merge {
    BufferId from;
    BufferId into;
  };
  std::vector<Merge> merges{};
  // After this task, the step's sum is complete from this offset to its end.
  Index complete_from = 0;
};

// All that a slice of one size does, and where in the arena it does it. Making a plan touches no
// tensor memory, so a job's needs are known before anything is allocated.
struct Plan {
  Index samples = 0;
  std::vector<std::unique_ptr<Kernel>> kernels;  // One for each node.
  std::vector<Task> forward;
  std::vector<Task> backward;

  std::vector<Buffer> buffers;
  BufferId images = kNoBuffer;
  BufferId losses = kNoBuffer;
  BufferId loss_gradient = kNoBuffer;
  Index arena_bytes = 0;
};

// Derives the backward pass, and places every buffer by its lifetime. Throws BadInput for a layer
// that the back end lacks.
Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode);

}  // namespace trainerd
