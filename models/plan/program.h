// A program is a plan bound to memory. It runs the forward and backward pass of each slice.
#pragma once

#include <functional>

#include "models/plan/plan.h"

namespace trainerd::inline models {

// A score sums metrics over samples. Doubles count exactly, and can be all-reduced.
struct Score {
  double loss = 0;
  double top1 = 0;
  double top5 = 0;
  double samples = 0;

  // Samples whose target has no weight are left out.
  static Score of(std::span<const Target> targets, std::span<const float> losses,
                  std::span<const std::int32_t> label_ranks);

  Score& operator+=(const Score& other) {
    loss += other.loss;
    top1 += other.top1;
    top5 += other.top5;
    samples += other.samples;
    return *this;
  }
};

// Programs run one at a time, so they can share this memory.
struct ProgramMemory {
  std::span<std::byte> arena;
  std::span<const float> state;  // Programs never change the model's tensors.
  std::span<float> sum;          // In training it gets a slice's gradients and statistics.
};

struct BackwardHooks {
  // This is called when the sum is final from `offset` on, so that its all-reduce can start.
  std::function<void(Index offset)> on_complete = [](Index) {};
  // This returns the offset for which `on_complete` waits. Working gradients are converted only
  // once that is reached, which saves launches.
  std::function<Index()> awaited_offset = [] { return Index{0}; };
  // A dense layer that gets rows here writes its factors instead of its weight gradient.
  std::function<FactorRows(const Node&)> factor_rows = [](const Node&) { return FactorRows(); };
};

class Program {
 public:
  Program(const Model& model, const Backend& backend, Plan plan, const ProgramMemory& memory);

  const Plan& plan() const { return plan_; }
  std::span<float> floats(BufferId buffer) const;
  Shape input() const { return input_; }
  // The forward pass reads its input from here. A GPU's plan has it in the GPU's layout.
  float* images() const { return floats(plan_.inputs[0].buffer).data(); }
  // This fills the input from NCHW floats on the host.
  void import_images(const float* plain) const;

  // The observer is called after each kernel, and after a GPU has made its working copies.
  // `output` is set only in the forward pass. It is the fused node's, which may be a later layer's.
  using Observer =
      std::function<void(const char* pass, const FusedNode& node, const float* output)>;
  Observer observer;

  // This copies each sample's loss to `losses`.
  void forward(const SliceContext& slice, std::span<float> losses);
  // This returns the logits of the last forward pass, if no backward pass has followed it. It waits
  // for the back end.
  std::vector<float> logits() const;
  // This differentiates the last forward pass's losses, weighted by sample.
  void backward(std::span<const float> sample_weights, const BackwardHooks& hooks = {});

  // These two serve any subgraph, whose ports the caller fills and reads.
  void run_forward(const SliceContext& slice);
  void run_backward(const BackwardHooks& hooks = {});

 private:
  Operands bind(const KernelTask& task, const ProgramMemory& memory) const;
  std::byte* bytes(BufferId buffer) const { return std::as_writable_bytes(floats(buffer)).data(); }
  const Node& node_of(const KernelTask& task) const {
    return model_.nodes[plan_.graph.nodes[task.kernel].node];
  }
  void add_up(const std::vector<Merge>& merges) const;

  const Model& model_;
  const Backend& backend_;
  Plan plan_;
  Shape input_;
  std::span<std::byte> arena_;
  std::unique_ptr<WeightConverter> converter_;  // It is null if no kernel has working weights.
  std::vector<Operands> forward_;
  std::vector<Operands> backward_;
  SliceContext slice_;
};

}  // namespace trainerd::inline models
