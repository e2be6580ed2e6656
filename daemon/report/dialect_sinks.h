// These sinks print and write what paddle_trainer and mnist_with_summaries.py did, for command
// lines that were written for those tools.
#pragma once

#include "daemon/report/sink.h"

namespace trainerd::report {

// These sinks report more than the events hold, so they may read this much of the run.
struct RunInfo {
  const config::RunConfig& config;
  const Data& data;
  const Model& model;
  ImageShape loaded_shape;
  int threads;
  std::function<std::span<const float>()> state;   // It returns the current weights and slots.
  std::function<std::span<const float>()> result;  // It returns the weights that are validated.

  Epochs epochs() const { return {data.training->size(), config.global_batch_size}; }
};

std::unique_ptr<Sink> make_paddle_console(const RunInfo& run);
// This sink writes the pass-NNNNN folders of --save_dir.
std::unique_ptr<Sink> make_pass_saver(const RunInfo& run, const store::TrainFolder& folder);

std::unique_ptr<Sink> make_summaries_console(const config::RunConfig& config);
// This sink writes the `train` and `test` runs of --log_dir.
std::unique_ptr<Sink> make_summaries_log(const RunInfo& run);

}  // namespace trainerd::report
