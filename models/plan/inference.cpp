#include "models/plan/inference.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace trainerd::inline models {

Inference::Inference(const Model& model, const HostBackend& backend, std::span<const float> state,
                     Index samples)
    : Inference(model, backend, state, make_plan(model, backend, samples, Mode::inference)) {}

Inference::Inference(const Model& model, const HostBackend& backend, std::span<const float> state,
                     Plan plan)
    : model_(model),
      backend_(backend),
      arena_(plan.arena_bytes),
      program_(model, backend, std::move(plan), {arena_.as<std::byte>(), state, {}}),
      targets_(program_.input().n),
      losses_(targets_.size()),
      label_ranks_(targets_.size()) {}

std::span<const float> Inference::logits(const float* images, Index count,
                                         const ForwardHook& hook) {
  const Node& loss = model_.nodes.back();
  std::vector<float> seen;
  program_.observer = [&](const char* /*pass*/, const FusedNode& fused, const float* output) {
    const Node& node = model_.nodes[fused.node];
    const bool is_answer = fused.output == model_.outputs.at("logits");
    if (!is_answer && (!hook || &node == &loss)) return;
    const Shape shape = model_.shapes[fused.output].with_samples(program_.input().n);
    std::vector<float>& plain = is_answer ? output_ : seen;
    plain.resize(shape.size());
    backend_.export_tensor(shape, output, plain.data());
    plain.resize(count * shape.sample_size());
    if (hook) hook(node, plain);
  };
  program_.import_images(images);
  program_.forward({.targets = targets_.data(), .label_ranks = label_ranks_.data()}, losses_);
  return output_;
}

std::vector<Prediction> top_predictions(std::span<const float> logits, Index count) {
  const double highest = std::ranges::max(logits);
  std::vector<Prediction> predictions;
  double total = 0;
  for (const float logit : logits) {
    predictions.push_back({std::ssize(predictions), std::exp(logit - highest)});
    total += predictions.back().score;
  }
  if (!std::isfinite(total)) throw Failure("these weights give scores that are not finite");
  const auto end = predictions.begin() + std::min(count, std::ssize(predictions));
  const auto best_first = [](const Prediction& p) { return std::pair(-p.score, p.label); };
  std::ranges::partial_sort(predictions, end, {}, best_first);
  predictions.erase(end, predictions.end());
  for (Prediction& prediction : predictions) prediction.score /= total;
  return predictions;
}

}  // namespace trainerd::inline models
