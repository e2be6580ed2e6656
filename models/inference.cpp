#include "models/inference.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace trainerd {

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

std::span<const float> Inference::logits(const float* images, Index count, const Watcher& watcher) {
  const Node& loss = model_.nodes.back();
  std::vector<float> seen;
  program_.observer = [&](const char* /*pass*/, const Node& node, const float* output) {
    const bool is_answer = node.output == loss.inputs[0];
    if (!is_answer && (!watcher || &node == &loss)) return;
    const Shape shape = model_.shapes[node.output].with_samples(program_.input().n);
    std::vector<float>& plain = is_answer ? output_ : seen;
    plain.resize(shape.size());
    backend_.export_tensor(shape, output, plain.data());
    plain.resize(count * shape.sample_size());
    if (watcher) watcher(node, plain);
  };
  backend_.import_tensor(program_.input(), images, program_.images());
  program_.forward({.targets = targets_.data(), .label_ranks = label_ranks_.data()}, losses_);
  return output_;
}

std::vector<Guess> best_guesses(std::span<const float> logits, Index count) {
  const double highest = std::ranges::max(logits);
  std::vector<Guess> guesses;
  double total = 0;
  for (const float logit : logits)
    total += guesses.emplace_back(Guess{std::ssize(guesses), std::exp(logit - highest)}).score;
  if (!std::isfinite(total)) throw Failure("these weights give scores that are not finite");
  const auto end = guesses.begin() + std::min(count, std::ssize(guesses));
  std::partial_sort(guesses.begin(), end, guesses.end(), [](const Guess& a, const Guess& b) {
    return std::pair(-a.score, a.label) < std::pair(-b.score, b.label);
  });
  guesses.erase(end, guesses.end());
  for (Guess& guess : guesses) guess.score /= total;
  return guesses;
}

}  // namespace trainerd
