// Inference runs a model's forward pass on the CPU, for its logits rather than its loss.
#pragma once

#include "kernels/host_backend.h"
#include "models/plan/program.h"

namespace trainerd::inline models {

class Inference {
 public:
  // The hook gets each kernel's output, as NCHW. In a fused model a kernel may cover several
  // layers.
  using ForwardHook = std::function<void(const Node& node, std::span<const float> output)>;

  // The model, the back end and the state must outlive this object.
  Inference(const Model& model, const HostBackend& backend, std::span<const float> state,
            Index samples);

  // `images` is NCHW, with room for all `samples`. The result is valid until the next call.
  std::span<const float> logits(const float* images, Index count, const ForwardHook& hook = {});

 private:
  Inference(const Model& model, const HostBackend& backend, std::span<const float> state,
            Plan plan);

  const Model& model_;
  const HostBackend& backend_;
  Pages arena_;
  Program program_;
  std::vector<Target> targets_;
  std::vector<float> losses_;
  std::vector<std::int32_t> label_ranks_;
  std::vector<float> output_;
};

struct Prediction {
  Index label;
  double score;
};
// This returns the `count` likeliest classes in order, with their softmax probabilities.
std::vector<Prediction> top_predictions(std::span<const float> logits, Index count);

}  // namespace trainerd::inline models
