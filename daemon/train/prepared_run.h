// This header has PreparedRun, which owns all that a worker needs for its next step, and the two
// functions that make one. Whatever is wrong with the user's input is found while they run.
#pragma once

#include "daemon/train/engine.h"
#include "daemon/train/head_stage.h"
#include "daemon/train/join_config.h"
#include "daemon/train/origin.h"

namespace trainerd::train {

// A worker process has these from its start to its end, through any number of PreparedRuns.
struct WorkerContext {
  const launch::Launcher& launcher;
  Exchange& exchange;
  FolderClaim claim{};
};

// Later members refer to earlier ones, so a PreparedRun stays where it was made. It is const once
// it is made: only the worker's state changes from step to step.
struct PreparedRun {
  config::RunConfig config;
  Origin origin;
  Data data;
  ImageShape loaded_shape;
  launch::Machine machine;
  std::unique_ptr<Engine> engine;
  Model model;
  std::unique_ptr<Worker> worker;
  std::optional<HeadResult> head;  // It is set if this preparation has fitted the head.

  JoinConfig join_config;   // Its `record` is what each checkpoint says about the run.
  bool has_joined = false;  // The job was already running, and this worker has no state yet.
  int first_workers = 1;
  bool has_room_for_snapshot = false;
  std::uint64_t fixed_job_id = 0;  // This names a job that has no membership protocol to name it.

  Workload workload() const {
    return {config,       model,         engine->backend(),      data,
            loaded_shape, first_workers, engine->traits().device};
  }
  Index last_step() const { return config.last_step(workload().epochs(), origin.start); }
  // A job whose workers are fixed, as under mpirun, has only one generation.
  Generation generation(Exchange& exchange) const;
};

// This is a collective, for the workers that start a job. It throws a SharedError on all of them.
std::unique_ptr<const PreparedRun> prepare_run(const config::RunRequest& request,
                                               WorkerContext& context);
// One worker calls this alone, to get ready for a job that is already running.
std::unique_ptr<const PreparedRun> prepare_to_join(const config::RunRequest& request,
                                                   const JoinConfig& job, WorkerContext& context);

}  // namespace trainerd::train
