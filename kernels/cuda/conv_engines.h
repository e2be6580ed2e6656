// This file asks cuDNN for the engines that can run a ConvProblem, and turns them into plans.
#pragma once

#include <functional>
#include <optional>

#include "kernels/cuda/conv_problem.h"
#include "kernels/cuda/descriptor.h"

namespace trainerd::inline kernels::cuda {

// Plans are made for the GPU behind a handle or, in tests, for a description of one.
struct PlanTarget {
  cudnnHandle_t handle = nullptr;
  std::function<void(Descriptor&, cudnnBackendDescriptorType_t)> describe{};
};

// A plan is one of cuDNN's engines, built for a problem.
struct ConvPlan {
  Index engine;
  std::vector<ConvTensor> tensors;
  Descriptor descriptor;

  [[nodiscard]] cudnnStatus_t run(cudnnHandle_t handle, const ConvOperands& io) const;
  // This text holds any code that cuDNN compiled for the plan. It may be empty.
  std::string serialized() const {
    return descriptor.text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
  }
};

// These are the engines that cuDNN's heuristics propose for a problem, best first.
class ConvEngines {
 public:
  ConvEngines(const ConvProblem& problem, PlanTarget target);

  Index size() const { return std::ssize(configurations_); }
  // A fallback engine works, but is not expected to be fast.
  bool is_fallback(Index engine) const { return engine >= proposed_; }
  // There is no plan if the engine rounds too coarsely, does not build, or needs too much
  // workspace.
  std::optional<ConvPlan> plan(Index engine) const;
  // This is far quicker than compiling the engine again.
  std::optional<ConvPlan> restored_plan(Index engine, std::string_view serialized) const;

 private:
  bool is_wanted(cudnnBackendNumericalNote_t note) const;

  ConvProblem problem_;
  PlanTarget target_;
  std::vector<Descriptor> configurations_;
  Index proposed_ = 0;
};

}  // namespace trainerd::inline kernels::cuda
