#pragma once

#include <functional>
#include <optional>
#include <string>

#include "kernels/cuda/descriptor.h"
#include "kernels/cuda/layout.h"

namespace trainerd::cuda {

enum class Direction { forward, input_gradient, weight_gradient };

// One direction of a convolution, as cuDNN is asked for it.
struct ConvProblem {
  Direction direction = Direction::forward;
  Precision precision = Precision::fp32;
  bool deterministic = false;
  Shape input;  // Both with padded channels.
  Shape output;
  Window window;  // With symmetric padding.

  // For a layer whose padding cuDNN may not take, `input` is a padded copy of the layer's.
  static ConvProblem of(const Conv& op, Shape input, Precision precision, bool deterministic);

  ConvProblem in(Direction other) const;
  Filters filters() const { return {output.c, input.c, window.cells()}; }
  // It follows from the shapes, so a plan can set it aside before any engine is chosen.
  Index workspace_bytes() const;
  std::string name() const;
};

// Which of a bias and a ReLU the forward pass applies in the same graph.
enum class Fusion { none, bias, bias_and_relu };

struct ConvOperands {
  const void* input = nullptr;  // Of these three, a direction writes the one that it computes.
  const void* weights = nullptr;
  const void* output = nullptr;
  const void* bias = nullptr;
  void* workspace = nullptr;
};

// What to plan for: the GPU behind a handle, or a mere description of one.
struct Target {
  cudnnHandle_t handle = nullptr;
  std::function<void(Descriptor&, cudnnBackendDescriptorType_t)> describe{};
};

// One way of cuDNN's to compute a problem.
struct ConvPlan {
  Fusion fusion;
  Index candidate;
  Descriptor descriptor;

  [[nodiscard]] cudnnStatus_t run(cudnnHandle_t handle, const ConvOperands& at) const;
};

// The engines that cuDNN proposes for a problem, best first.
class ConvCandidates {
 public:
  ConvCandidates(const ConvProblem& problem, Fusion fusion, Target target);

  Index size() const { return std::ssize(configurations_); }
  // One that merely works.
  bool is_fallback(Index candidate) const { return candidate >= proposed_; }
  // Empty if that engine rounds as we do not want, does not build, or needs too much workspace.
  std::optional<ConvPlan> plan(Index candidate) const;
  std::vector<ConvPlan> first_plans(Index most) const;

 private:
  bool is_wanted(cudnnBackendNumericalNote_t note) const;

  ConvProblem problem_;
  Fusion fusion_;
  Target target_;
  std::vector<Descriptor> configurations_;
  Index proposed_ = 0;
};

}  // namespace trainerd::cuda
