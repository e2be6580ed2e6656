#pragma once

#include "daemon/engine.h"
#include "daemon/folder/train_folder.h"
#include "daemon/job/briefing.h"
#include "daemon/weights/source.h"

namespace trainerd {

// Takes a job from the flags that were given to a worker that is ready for its next step. All ranks
// do this together, and whatever is wrong with the input is found here, as a SharedError.
//
// With a briefing one worker does it alone, for a job that runs. It then has no state yet.
class Setup {
 public:
  Setup(const Launcher& launcher, Exchange& exchange, const Settings& given,
        std::unique_ptr<TrainFolder>& folder, std::optional<Briefing> briefing = {});
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  const Launcher& launcher;
  Exchange& exchange;
  std::unique_ptr<TrainFolder>& folder;  // Only the chief has it.
  bool has_stand_in_folder = false;      // Since it does not see the job's own.

  Settings settings;  // With all that trainerd chose.
  Job job;

  std::optional<SavedRun> saved;
  Data data;
  ImageShape loaded_shape;
  Machine machine;
  std::unique_ptr<Engine> engine;
  Model model;
  Position start;
  bool has_room_for_snapshot = false;
  std::unique_ptr<Worker> worker;

  Workload workload() const {
    return {job,          model,          engine->backend(),      data,
            loaded_shape, first_workers_, engine->traits().is_gpu};
  }
  Index last_step() const { return job.last_step(workload().epochs(), start); }
  // Which then count for more than a checkpoint.
  bool evaluates_given_weights() const { return job.eval_only && given_.has("init_weights"); }
  // What a checkpoint of this run says about it.
  RunRecord record() const;
  Briefing briefing() const;
  bool has_joined() const { return briefing_.has_value(); }

  // A job whose workers are fixed has only one.
  Generation generation() const;
  // A collective, at the start of each. The chief gets the folder.
  void regroup();
  // From `run`, or with none as at the very start.
  void read_state(const std::optional<SavedRun>& run, std::span<float> state);
  // What a worker keeps beside its tensors.
  void restore_counters(const std::optional<SavedRun>& run) const;

 private:
  void set_up_together();
  void set_up_alone();
  void open_and_build();
  std::string terms() const;
  void find_saved_run();
  void take_over_folder();
  void inherit_settings();
  void open_given_weights();
  void open_data();
  void fit_to_data();
  void start_engine();
  void build_model();
  void size_batches();
  void check_resumed_run();
  void make_worker();
  void count_bad_records();
  void load_state();

  void size_benchmark();

  // Remembers a choice of ours as if it had been given.
  void choose(std::string_view flag, Index value);
  void resolve();
  [[noreturn]] void refuse_changes(const std::string& changes) const;

  Settings given_;
  Settings chosen_;  // What was given, inherited or chosen: all but the recipe and the defaults.
  std::optional<WeightSource> weights_;  // On the chief, until they are read.
  WeightFacts given_weights_;
  std::string build_;
  std::optional<Briefing> briefing_;
  int first_workers_;
  std::uint64_t own_job_;  // For a job with no group to name it.
  Index generation_ = 0;   // That the worker is connected for.
};

}  // namespace trainerd
