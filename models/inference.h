#pragma once

#include "kernels/host_backend.h"
#include "models/program.h"

namespace trainerd {

// Runs a model forward on the host, for its answers rather than its loss.
class Inference {
 public:
  // Gets a layer's output for the images, as plain NCHW.
  using Watcher = std::function<void(const Node& node, std::span<const float> output)>;

  // All three must outlast it.
  Inference(const Model& model, const HostBackend& backend, std::span<const float> state,
            Index samples);

  // `images` is NCHW, with room for all the samples. The answer is valid until the next call.
  std::span<const float> logits(const float* images, Index count, const Watcher& watcher = {});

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

struct Guess {
  Index label;
  double score;
};
// The likeliest classes first, with their softmax.
std::vector<Guess> best_guesses(std::span<const float> logits, Index count);

}  // namespace trainerd
