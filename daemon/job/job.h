#pragma once

#include "base/file.h"
#include "daemon/job/input_options.h"
#include "daemon/job/validation.h"
#include "data/order.h"
#include "kernels/precision.h"
#include "models/optimizer.h"
#include "models/schedule.h"
#include "models/zoo.h"

namespace trainerd {

struct OutputOptions {
  Index display_every = 1;
  bool training_accuracy = false;
  bool total_loss = true;
  std::string data_format;
  std::optional<Path> trace_file{};
};

struct SaveOptions {
  Index every_seconds = 0;  // 0 is never.
  Index every_steps = 0;
  Index keep = 0;  // 0 is all.
};

// A job's settings, typed and checked against each other. A size of 0 is one that is still open.
struct Job {
  Design design;
  std::optional<Path> train_dir;
  std::optional<Path> init_weights;
  bool eval_only = false;
  bool allow_changes = false;

  Index image_size = 0;
  Index classes = 0;
  Index batch_size = 0;
  Index global_batch_size = 0;
  std::uint64_t seed = 0;
  bool deterministic = false;
  InputOptions input;
  OptimizerOptions optimizer;
  Schedule schedule;

  Index steps = 0;
  double epochs = 0;
  Index warmup_steps = 0;
  ValidationPlan validation;

  OutputOptions output;
  SaveOptions saving;
  int threads = 0;
  std::optional<Precision> precision;
  std::string gpu_exchange;
  bool records_steps = true;
  bool overlap_exchange = true;
  bool exchanges_factors = true;
  bool wire_is_bf16 = false;
  double exchange_timeout_seconds = 0;
  Index min_workers = 1;
  double compare_seconds = 0;
  bool is_asynchronous = false;
  Index max_staleness = 0;
  bool sums_over_workers = true;
  bool prefers_all_reduce = false;  // Even in a job that has a ps.

  // Throws BadInput.
  static Job from(const Settings& settings);

  bool is_benchmark() const { return input.data.place.empty(); }
  bool has_length() const { return steps > 0 || epochs > 0; }
  // The step at which the run ends, seen from `at`.
  Index last_step(const Epochs& cut, const Position& at) const;
};

}  // namespace trainerd
