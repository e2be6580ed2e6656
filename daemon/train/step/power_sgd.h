// PowerSgd all-reduces low-rank gradients with error feedback. kernels/low_rank.h has the
// arithmetic.
//
// All of it is linear in the gradients. So only the sum of the workers' residuals matters, and a
// step's result does not depend on how the slices or the residuals are divided among the workers.
#pragma once

#include <memory>

#include "daemon/train/step/buckets.h"
#include "models/optim/optimizer.h"

namespace trainerd::train {

// This is laid out like a model's learned tensors. It is null if the run has no residuals.
using HostResiduals = std::shared_ptr<const std::vector<float>>;

class PowerSgd {
 public:
  static Index memory_bytes(const Model& model, Index rank);

  // `state` and `gradients` are in the back end's memory.
  PowerSgd(const Model& model, const Optimizer& optimizer, const Backend& backend,
           std::span<float> state, std::span<float> gradients, bool travels_as_bf16);

  // The backward pass fills these in order.
  std::vector<Bucket> buckets() const;
  // This must not be called within a step.
  void set_loss_scale(float scale);

  // A bucket's Q can only follow the sum of its P. So this starts one bucket's P, and the Q of the
  // bucket before it. Both then travel while the backward pass goes on.
  void start(std::size_t bucket, Reducer& reducer);
  // This starts the last Q. The caller joins the reducer.
  void finish(Reducer& reducer);
  // This writes the low-rank sums to the gradients, and updates the residuals and the state's Q.
  void commit();

  // This collective adds up all workers' residuals on the chief, and changes none of them.
  void sum_residuals(Exchange& exchange);
  // Returns that sum until the next commit, and otherwise this worker's own residuals.
  HostResiduals residuals() const;
  // An empty span stands for zeros.
  void load_residuals(std::span<const float> values);

 private:
  // Each range of pieces indexes `pieces_`.
  struct Group {
    Range gradients;
    Range p;
    Range q;
    Range row_pieces;
    Range matrix_pieces;
    Range column_pieces;
  };
  class Planner;

  PowerSgd(const Model& model, const Backend& backend, const Planner& plan, bool travels_as_bf16);

  void run(LowRankPass pass, Range pieces) const;
  void start_q(const Group& group, Reducer& reducer) const;
  void all_reduce(std::span<float> values, Reducer& reducer) const;

  const Backend& backend_;
  bool travels_as_bf16_;
  std::vector<Group> groups_;
  Pages pieces_;
  Pages residuals_;
  Pages p_;
  Pages own_q_;
  Pages summed_q_;
  Pages loss_scale_;
  LowRankMemory memory_{};
  float host_loss_scale_ = 0;
  HostResiduals sum_;
};

}  // namespace trainerd::train
