// In a half precision, two right computations soon round one value differently. That flips a ReLU
// or a maximum, and from then on their gradients differ by far more than a fault would cause. So
// this reference rounds where the GPU does, and also follows it: it compares each layer's output
// with the GPU's, and then goes on from the GPU's.
#pragma once

#include <map>
#include <tuple>

#include "daemon/train/step/workload.h"
#include "kernels/precision.h"

namespace trainerd {

class RoundingReference {
 public:
  RoundingReference(const Model& model, Precision precision)
      : model_(model), precision_(precision) {}

  // This makes a GPU's plans record their outputs. They cannot be captured in a graph any more.
  void record(const Backend& gpu, train::Plans& plans);
  // This makes the reference back end's plans round, and follow what was recorded.
  void follow(train::Plans& plans);

  // Each layer that the GPU wrote out has its worst relative error here.
  const std::map<std::string, double>& output_errors() const { return output_errors_; }

 private:
  class Recorder;
  class Follower;
  // A key has the step, the slice's first sample and its size, and the value.
  using Key = std::tuple<Index, Index, Index, Value>;

  const Model& model_;
  Precision precision_;
  std::map<Key, std::vector<float>> recorded_;
  std::map<std::string, double> output_errors_;
};

}  // namespace trainerd
