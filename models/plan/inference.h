// Inference runs a model's forward pass as far as one of its outputs, on any back end.
#pragma once

#include "models/plan/program.h"

namespace trainerd::inline models {

// This returns the model without the layers after a value, such as its logits or its features.
Model cut_after(Model model, Value output);

class Inference {
 public:
  // The hook gets each kernel's output, as NCHW. In a fused model a kernel may cover several
  // layers.
  using ForwardHook = std::function<void(const Node& node, std::span<const float> output)>;

  // `model` comes from cut_after, and `state` is in the back end's memory. The model, the back end
  // and the state must outlive this object.
  Inference(const Model& model, const Backend& backend, std::span<const float> state,
            Index samples);

  // Fill this program's input before each `run`.
  const Program& program() const { return program_; }
  // This returns the first `count` samples of the last layer's output, as NCHW. They are valid
  // until the next call.
  std::span<const float> run(Index count, const ForwardHook& hook = {});

 private:
  Inference(const Model& model, const Backend& backend, std::span<const float> state, Plan plan);
  void export_value(Value value, const float* tensor, std::vector<float>& plain, Index count) const;

  const Model& model_;
  const Backend& backend_;
  Pages arena_;
  Program program_;
  std::vector<float> output_;
};

struct Prediction {
  Index label;
  double score;
};
// This returns the `count` highest scores in order, each with the number of its output.
std::vector<Prediction> top_predictions(std::span<const double> scores, Index count);

}  // namespace trainerd::inline models
