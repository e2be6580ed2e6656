// This header has RunConfig, the typed settings of a run. The layers above read its fields, and
// never look a flag up by name. ConfigResolver (resolver.h) makes it.
#pragma once

#include "base/file.h"
#include "daemon/config/input_options.h"
#include "daemon/config/validation.h"
#include "daemon/config/weights_metadata.h"
#include "data/loading/order.h"
#include "kernels/precision.h"
#include "models/optim/optimizer.h"
#include "models/optim/schedule.h"
#include "models/zoo/zoo.h"

namespace trainerd::config {

enum class DeviceChoice { automatic, cpu, gpu };
DeviceChoice device_in(const Settings& settings);
// Returns nothing for --precision=auto.
std::optional<Precision> precision_in(const Settings& settings);
// Returns the workers that --local_workers or --num_gpus ask for on each host, or else 0.
int local_workers_in(const Settings& settings);

// A command line that was written for another tool gets that tool's output.
enum class Dialect { native, paddle, summaries };

struct PaddleOutput {
  Index start_pass = 0;
  Index dot_period = 0;
  Index saving_period = 1;
  bool save_only_one = false;
  std::optional<Path> save_dir;
  Path config_file;
};

struct SummariesOutput {
  Path log_dir;
  double dropout_rate = 0;
};

struct OutputOptions {
  Index display_every = 1;
  bool training_accuracy = false;
  bool total_loss = true;  // The reported loss includes the weight decay's term.
  std::string data_format;
  std::optional<Path> trace_file{};
  std::optional<Path> op_times_file{};
  Dialect dialect = Dialect::native;
  PaddleOutput paddle{};
  SummariesOutput summaries{};
};

struct SaveOptions {
  Index every_seconds = 0;  // 0 means never.
  Index every_steps = 0;    // 0 means never.
  Index keep = 0;           // 0 keeps all checkpoints.
};

// The fields have been checked against each other. A size of 0 has not been chosen yet.
struct RunConfig {
  Settings settings;  // These are the same values as text, for checkpoints and the `flags` file.

  ModelSpec model_spec;
  std::optional<Path> train_dir;
  std::optional<WeightsRequest> init_weights;
  bool eval_only = false;
  bool allow_changes = false;
  bool fits_head = false;
  bool fine_tunes =
      false;  // The steps go on from a fitted head, and the best weights are the result.
  Index feature_cache_bytes = 0;

  Index classes = 0;
  Index batch_size = 0;
  Index global_batch_size = 0;
  std::uint64_t seed = 0;
  bool deterministic = false;
  InputOptions input;
  std::string optimizer_name;
  OptimizerOptions optimizer;
  Schedule schedule;

  Index steps = 0;
  double epochs = 0;
  Index warmup_steps = 0;  // A benchmark takes these untimed steps first.
  ValidationPlan validation;

  OutputOptions output;
  SaveOptions saving;

  DeviceChoice device = DeviceChoice::automatic;
  int threads = 0;
  std::optional<Precision> precision;
  std::string gpu_exchange;
  bool records_steps = true;
  bool tries_candidates = true;

  bool overlap_exchange = true;
  bool exchanges_factors = true;
  bool wire_is_bf16 = false;
  double exchange_timeout_seconds = 0;
  Index min_workers = 1;
  double compare_seconds = 0;
  std::string variable_update;
  int local_workers = 0;
  bool has_job_name = false;
  bool is_asynchronous = false;
  Index max_staleness = 0;
  bool sums_over_workers = true;
  bool prefers_all_reduce = false;  // This holds even in a job that has a parameter server.

  // These two throw BadInput. The second first fills in the model's recipe and the defaults.
  static RunConfig from(const Settings& settings);
  static RunConfig resolve(const Settings& chosen);

  bool is_benchmark() const { return input.data.path.empty(); }
  bool classifies() const {
    return input.data.layout.task.value_or(TaskKind::classification) == TaskKind::classification;
  }
  bool only_fits_head() const { return fits_head && !fine_tunes; }
  bool has_length() const { return steps > 0 || epochs > 0 || only_fits_head(); }
  // Returns the step at which a run that is now at `at` ends.
  Index last_step(const Epochs& epoch_size, const Position& at) const;
};

}  // namespace trainerd::config
