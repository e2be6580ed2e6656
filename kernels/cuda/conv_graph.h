// This file describes a convolution to cuDNN's graph API, and turns its engines into plans.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "kernels/cuda/descriptor.h"
#include "kernels/cuda/layout.h"

namespace trainerd::inline kernels::cuda {

enum class Direction { forward, input_gradient, weight_gradient };

// A problem is one direction of one convolution.
struct ConvProblem {
  Direction direction = Direction::forward;
  Precision precision = Precision::fp32;
  bool deterministic = false;
  Shape input;  // Both shapes have padded channels.
  Shape output;
  Window window;     // Its padding is symmetric.
  Index groups = 1;  // These are cuDNN's groups. See Filters::merged_groups.

  // If cuDNN may not take the layer's padding, the problem's input is a padded copy of `input`.
  static ConvProblem of(const Conv& op, Shape input, Precision precision, bool deterministic);

  ConvProblem in(Direction other) const;
  Filters filters() const { return {output.c, input.c, window.cells(), groups}; }
  // The size follows from the shapes, so a plan can reserve it before any engine is chosen.
  Index workspace_bytes() const;
  std::string name() const;
};

// The forward pass may apply a bias and a ReLU in the same graph.
enum class Fusion { none, bias, bias_and_relu };

struct ConvOperands {
  const void* input = nullptr;  // A direction writes one of the first three, and reads the others.
  const void* weights = nullptr;
  const void* output = nullptr;
  const void* bias = nullptr;
  void* workspace = nullptr;
};

// Plans are made for the GPU behind a handle or, in tests, for a description of one.
struct PlanTarget {
  cudnnHandle_t handle = nullptr;
  std::function<void(Descriptor&, cudnnBackendDescriptorType_t)> describe{};
};

// A plan is one of cuDNN's engines, built for a problem.
struct ConvPlan {
  Fusion fusion;
  Index candidate;
  Descriptor descriptor;

  [[nodiscard]] cudnnStatus_t run(cudnnHandle_t handle, const ConvOperands& io) const;
};

// The candidates are the engines that cuDNN's heuristics propose for a problem, best first.
class ConvCandidates {
 public:
  ConvCandidates(const ConvProblem& problem, Fusion fusion, PlanTarget target);

  Index size() const { return std::ssize(configurations_); }
  // A fallback engine works, but is not expected to be fast.
  bool is_fallback(Index candidate) const { return candidate >= proposed_; }
  // There is no plan if the engine rounds too coarsely, does not build, or needs too much
  // workspace.
  std::optional<ConvPlan> plan(Index candidate) const;

 private:
  bool is_wanted(cudnnBackendNumericalNote_t note) const;

  ConvProblem problem_;
  Fusion fusion_;
  PlanTarget target_;
  std::vector<Descriptor> configurations_;
  Index proposed_ = 0;
};

}  // namespace trainerd::inline kernels::cuda
