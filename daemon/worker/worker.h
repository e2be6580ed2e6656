#pragma once

#include "comm/agree.h"
#include "daemon/report/time_split.h"
#include "daemon/worker/balancer.h"
#include "daemon/worker/input.h"
#include "daemon/worker/trace.h"
#include "models/loss_scale.h"
#include "models/program.h"
#include "models/stages.h"

namespace trainerd {

// What a worker would have all do once a step is committed.
struct Wishes {
  bool stop = false;
  bool pause = false;  // For others to join or to leave.
  bool save = false;
  bool compare = false;

  void operator|=(const Wishes& other) {
    *this = {stop || other.stop, pause || other.pause, save || other.save,
             compare || other.compare};
  }
};

// What a step came to, over all workers. They all get the same one.
struct Outcome {
  Score score;
  bool is_finite = true;  // The loss and the whole sum. If not, the step must not be committed.
  Wishes wishes{};
  bool lost_link = false;  // The sums did not arrive. `compute` never returns this.
  bool has_findings = false;
  TimeSplit time{};  // Summed over the workers.
  double longest_input_seconds = 0;
  bool is_timed = true;  // Its own work can be told from its wait for the others.
};

struct Evaluation : Score {
  double balanced_top1 = 0;  // The mean over the classes that have samples.
};

// A worker could not read its samples. The state is as it was.
class InputFailure : public SharedError {
 public:
  using SharedError::SharedError;
};

// One replica of the model. A step is a function of its state and a position: which worker
// computes which slice does not enter into it.
class Worker {
 public:
  virtual ~Worker() = default;

  const Optimizer& optimizer() const { return optimizer_; }
  // The model's tensors and then the optimizer's slots, on the host.
  virtual std::span<const float> state() = 0;
  // The tensors that the run validates and gives.
  std::span<const float> result() { return optimizer_.result_in(state()); }
  // Has `fill` write the state that the run starts from.
  virtual void load(const std::function<void(std::span<float>)>& fill) = 0;
  // The term of the loss that weight decay stands for.
  virtual double decay_loss() = 0;

  // Computes the step at `at` with the other workers. The state stays as it was, so the step can
  // still be dropped or done again. This and `validate` throw InputFailure.
  Outcome compute(
      const Position& at, const std::function<Wishes()>& wishes = [] { return Wishes(); });
  // Applies the step that was last computed.
  void commit(const Position& at, double rate);
  // Passes over a step whose gradients overflowed, with a smaller loss scale. False if the loss
  // scale cannot be to blame.
  [[nodiscard]] bool skip(const Outcome& outcome);

  // A collective, in a new generation. It drops any step that was under way.
  void regroup();

  // The parts of `compute` and `commit`, for a job whose servers apply the steps.
  Outcome compute_own(const Position& at, Findings& findings);
  // What that came to, on the host.
  virtual std::span<const float> own_sum() = 0;
  // A collective, on all workers' outcomes.
  Outcome agree(std::span<const Outcome> outcomes, const Findings& own);
  Commit next_commit(Index count, double rate, double lone_share);
  // This worker's slices of [0, samples).
  std::vector<Range> own_slices(Index samples) const { return share_.slices_of(samples); }

  // With the other workers, counting each validation sample once.
  Evaluation validate();

  std::optional<LossScale> loss_scale;  // Only in fp16.
  BadRecords bad_records;               // All workers have the same.
  TrackRecord track_record;
  Trace trace;

 protected:
  Worker(const Workload& workload, Exchange& exchange, Accelerator accelerator = {});

  // This worker's score, and whether its terms and the whole sum are finite. It adds to
  // `findings_`.
  virtual Outcome sum_step(const Position& at) = 0;
  // A collective, after a step in which any worker lost the link.
  virtual void restore_link() { ensure(false, "only a worker with a link can lose it"); }
  // A collective, in a new generation.
  virtual void reconnect() = 0;
  // For a new share, which has up to so many slices.
  virtual void make_room(Index own_slices) = 0;
  virtual void apply(const Commit& commit) = 0;
  // Calls `count_validated` for each.
  virtual void validate_own_slices() = 0;

  // All three are in the back end's memory.
  void bind(Plans&& plans, std::span<std::byte> arena, std::span<float> state,
            std::span<float> sum);
  Program& program(Mode mode, Range slice) { return programs_.at({mode, slice.size()}); }
  void count_validated(std::span<const Target> targets, std::span<const float> losses,
                       std::span<const std::int32_t> label_ranks);
  // Before the first step of a generation: a collective on the reducer, whose sums `await` waits
  // for.
  void fit_to_link(StepSum& sum, Reducer& reducer, const std::function<void()>& await) const;
  float sample_weight(Index batch_size) const;

  Workload workload_;
  const Job& job_;
  Exchange& exchange_;
  Optimizer optimizer_;
  std::map<std::pair<Mode, Index>, Program> programs_;
  Balancer balancer_;
  SliceShare share_;
  Input input_;
  Findings findings_;

 private:
  void share_findings(const Findings& own);
  void balance(std::span<const Outcome> outcomes);
  void take_share();

  std::optional<UpdateStages> stages_;
  double agreement_seconds_ = 0;  // Of the last step, which could not tell its own.
  Score validated_;
  std::vector<std::int64_t> class_tallies_;  // For each class its samples, and then its hits.
};

}  // namespace trainerd
