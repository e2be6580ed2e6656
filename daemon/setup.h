#pragma once

#include "daemon/engine.h"
#include "daemon/folder/train_folder.h"
#include "models/safetensors.h"

namespace trainerd {

// Takes a job from the flags that were given to a worker that is ready for its next step. All ranks
// do this together, and whatever is wrong with the input is found here, as a SharedError.
class Setup {
 public:
  Setup(const Launcher& launcher, Exchange& exchange, const Settings& given);
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  const Launcher& launcher;
  Exchange& exchange;

  Settings settings;  // With all that trainerd chose.
  Job job;
  std::unique_ptr<TrainFolder> folder;  // Only the chief has it.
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
    return {job,          model,           engine->backend(),      data,
            loaded_shape, exchange.size(), engine->traits().is_gpu};
  }
  Index last_step() const { return job.last_step(workload().epochs(), start); }
  // Which then count for more than a checkpoint.
  bool evaluates_given_weights() const { return job.eval_only && given_.has("init_weights"); }
  // What a checkpoint of this run says about it.
  RunRecord record() const;

 private:
  void find_saved_run();
  void inherit_settings();
  void read_given_weights();
  void open_data();
  void fit_to_data();
  void start_engine();
  void build_model();
  void size_batches();
  void check_resumed_run();
  void make_worker();
  void count_bad_records();
  void load_state();
  void read_state(std::span<float> state) const;
  void size_benchmark();

  // Remembers a choice of ours as if it had been given.
  void choose(std::string_view flag, Index value);
  void resolve();
  [[noreturn]] void refuse_changes(const std::string& changes) const;

  Settings given_;
  Settings chosen_;  // What was given, inherited or chosen: all but the recipe and the defaults.
  Metadata given_weights_;  // What --init_weights says of itself.
  std::string build_;
};

}  // namespace trainerd
