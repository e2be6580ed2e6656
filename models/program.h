#pragma once

#include <functional>

#include "models/plan.h"

namespace trainerd {

// How well the model did on some samples. Doubles count exactly, and can be summed across workers.
struct Score {
  double loss = 0;  // Summed, not averaged.
  double top1 = 0;
  double top5 = 0;
  double samples = 0;

  // Over the targets that count.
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

// The back end's memory that programs work in. They run one at a time, so they can share it.
struct ProgramMemory {
  std::span<std::byte> arena;
  std::span<const float> state;  // The model's tensors. Programs never change them.
  std::span<float> sum;          // Gets a slice's gradients and statistics. Unused in inference.
};

// A plan bound to memory, ready to run one slice after another.
class Program {
 public:
  Program(const Model& model, const Backend& backend, Plan plan, const ProgramMemory& memory);

  Shape input() const { return input_; }
  // Where the forward pass takes its input from, in the back end's layout.
  float* images() const { return floats(plan_.images).data(); }

  // Called after each kernel, with the name of its pass. After a forward one, `output` holds its
  // result.
  using Observer = std::function<void(const char* pass, const Node& node, const float* output)>;
  Observer observer;

  // Copies each sample's loss to `losses`.
  void forward(const SliceContext& slice, std::span<float> losses);
  // Differentiates the last forward pass's losses, weighted sample by sample. Calls
  // on_complete(offset) as the sum becomes final from that offset to its end. A dense layer to
  // which `factor_rows` gives rows writes those, and leaves its weight's range of the sum alone.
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

}  // namespace trainerd
