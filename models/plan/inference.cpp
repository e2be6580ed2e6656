#include "models/plan/inference.h"

#include <algorithm>

#include "base/error.h"

namespace trainerd::inline models {
namespace {

Plan tuned_inference_plan(const Model& model, const Backend& backend, Index samples) {
  Plan plan = make_plan(model, backend, samples, Mode::inference);
  plan.tune();
  return plan;
}

}  // namespace

Model cut_after(Model model, Value output) {
  const auto last = std::ranges::find(model.nodes, output, &Node::output);
  if (last == model.nodes.end())
    throw BadInput("{} has no features, because its last layer reads the pixels", model.name);
  model.nodes.erase(last + 1, model.nodes.end());
  return model;
}

Inference::Inference(const Model& model, const Backend& backend, std::span<const float> state,
                     Index samples)
    : Inference(model, backend, state, tuned_inference_plan(model, backend, samples)) {}

Inference::Inference(const Model& model, const Backend& backend, std::span<const float> state,
                     Plan plan)
    : model_(model),
      backend_(backend),
      arena_(backend.allocate(plan.arena_bytes)),
      program_(model, backend, std::move(plan), {arena_.as<std::byte>(), state, {}}) {}

std::span<const float> Inference::run(Index count, const ForwardHook& hook) {
  std::vector<float> seen;
  program_.observer = [&](const char* /*pass*/, const FusedNode& fused, const float* output) {
    if (!hook || output == nullptr) return;
    export_value(fused.output, output, seen, count);
    hook(model_.nodes[fused.node], seen);
  };
  program_.run_forward({});
  const Port& result = program_.plan().outputs[0];
  export_value(result.value, program_.floats(result.buffer).data(), output_, count);
  return output_;
}

void Inference::export_value(Value value, const float* tensor, std::vector<float>& plain,
                             Index count) const {
  const Shape shape = model_.shapes[value].with_samples(program_.input().n);
  plain.resize(shape.size());
  backend_.export_tensor(shape, tensor, plain.data());
  plain.resize(count * shape.sample_size());
}

std::vector<Prediction> top_predictions(std::span<const double> scores, Index count) {
  std::vector<Prediction> predictions;
  for (const double score : scores) predictions.push_back({std::ssize(predictions), score});
  const auto end = predictions.begin() + std::min(count, std::ssize(predictions));
  const auto best_first = [](const Prediction& p) { return std::pair(-p.score, p.label); };
  std::ranges::partial_sort(predictions, end, {}, best_first);
  predictions.erase(end, predictions.end());
  return predictions;
}

}  // namespace trainerd::inline models
