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

class Program {
 public:
  Program(const Model& model, const Backend& backend, Plan plan, const ProgramMemory& memory);

  Shape input() const { return input_; }
  // The forward pass reads its input from here, in the back end's layout.
  float* images() const { return floats(plan_.images).data(); }

  // The observer is called after each kernel. `output` is set only in the forward pass.
  using Observer = std::function<void(const char* pass, const Node& node, const float* output)>;
  Observer observer;

  // This copies each sample's loss to `losses`.
  void forward(const SliceContext& slice, std::span<float> losses);
  // This differentiates the last forward pass's losses, weighted by sample. It calls
  // on_complete(offset) when the sum is final from that offset on, so that its all-reduce can
  // start. A dense layer that gets `factor_rows` writes those instead of its weight gradient.
  void backward(std::span<const float> sample_weights,
                const std::function<void(Index)>& on_complete,
                const std::function<FactorRows(const Node&)>& factor_rows = {});

 private:
  Operands bind(const Model& model, const Task& task, const ProgramMemory& memory) const;
  std::span<float> floats(BufferId buffer) const;

  const Model& model_;
  const Backend& backend_;
  Plan plan_;
  Shape input_;
  std::span<std::byte> arena_;
  std::vector<Operands> forward_;
  std::vector<Operands> backward_;
  SliceContext slice_;
};

}  // namespace trainerd::inline models
