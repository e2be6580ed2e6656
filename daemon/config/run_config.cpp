#include "daemon/config/run_config.h"

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/model_spec.h"
#include "daemon/config/recipe.h"

namespace trainerd::config {
namespace {

constexpr Index kDefaultSaveSeconds = 300;
constexpr Index kDefaultWarmupSteps = 10;

OptimizerOptions rule_in(const Settings& s) {
  const std::string name = s.text("optimizer");
  const double decay = s.real("weight_decay");
  if (name == "momentum") {
    return {s.boolean("nesterov") ? UpdateRule::nesterov : UpdateRule::momentum, decay,
            s.real("momentum")};
  }
  if (name == "lars")
    return {.rule = UpdateRule::momentum,
            .weight_decay = decay,
            .momentum = s.real("momentum"),
            .trust = s.real("lars_trust")};
  if (name == "rmsprop") {
    return {UpdateRule::rmsprop, decay, s.real("rmsprop_momentum"), s.real("rmsprop_decay"),
            s.real("rmsprop_epsilon")};
  }
  if (name == "sgd" || name.empty()) return {UpdateRule::sgd, decay};
  if (s.real("adam_beta1") == 1 || s.real("adam_beta2") == 1 || s.real("adam_epsilon") == 0) {
    throw BadInput("Adam needs --adam_beta1 and --adam_beta2 below 1, and --adam_epsilon above 0");
  }
  return {UpdateRule::adam,       decay,          s.real("adam_beta1"), s.real("adam_beta2"),
          s.real("adam_epsilon"), name == "adamw"};
}

OptimizerOptions optimizer_in(const Settings& s) {
  OptimizerOptions options = rule_in(s);
  options.clip_value = s.real("gradient_clip");
  options.clip_norm = s.real("gradient_clip_norm");
  options.average_decay = s.real("ema_decay");
  options.decays_vectors = !s.has("decay_vectors") || s.boolean("decay_vectors");
  if (s.has("layer_decay")) options.layer_decay = s.real("layer_decay");
  if (options.layer_decay != 1 && !s.boolean("cross_replica_sync")) {
    throw BadInput("asynchronous training has one learning rate, so it needs --layer_decay=1");
  }
  options.powersgd_rank = s.integer("powersgd_rank");
  options.powersgd_start = s.integer("powersgd_start");
  if (options.powersgd_rank > 0 && s.boolean("deterministic")) {
    throw BadInput(
        "PowerSGD's rounding depends on the workers, so --deterministic needs --powersgd_rank=0. "
        "For a run that began with PowerSGD, add --allow_changes");
  }
  if (options.powersgd_rank > 0 && !s.boolean("cross_replica_sync")) {
    throw BadInput(
        "PowerSGD sums over all workers twice in a step, so asynchronous training needs "
        "--powersgd_rank=0");
  }
  if (options.has_stages() && !s.boolean("cross_replica_sync")) {
    throw BadInput(
        "AdamW, LARS, clipping and --ema_decay need a whole step's gradient. Leave out "
        "--nocross_replica_sync");
  }
  return options;
}

Schedule schedule_in(const Settings& s) {
  Schedule schedule{.initial_rate = s.real("init_learning_rate"),
                    .warmup_epochs = s.real("num_learning_rate_warmup_epochs"),
                    .epochs_per_decay = s.real("num_epochs_per_decay"),
                    .decay_factor = s.real("learning_rate_decay_factor"),
                    .cosine = s.boolean("cosine_decay"),
                    .minimum_rate = s.real("minimum_learning_rate")};
  const bool has_step_decay = schedule.epochs_per_decay > 0;
  if (has_step_decay != (schedule.decay_factor > 0)) {
    throw BadInput("--num_epochs_per_decay and --learning_rate_decay_factor need each other");
  }
  if (has_step_decay && schedule.cosine) {
    throw BadInput("give either --cosine_decay or --num_epochs_per_decay, not both");
  }
  if (schedule.minimum_rate > 0 && !has_step_decay && !schedule.cosine) {
    throw BadInput("--minimum_learning_rate needs --num_epochs_per_decay or --cosine_decay");
  }
  constexpr const char* kPiecewise = "piecewise_learning_rate_schedule";
  if (!s.has(kPiecewise)) return schedule;
  if (s.has("init_learning_rate") || has_step_decay || schedule.cosine) {
    throw BadInput("--{} sets every rate, so leave out --init_learning_rate and other decays",
                   kPiecewise);
  }
  try {
    Schedule piecewise = Schedule::piecewise(s.text(kPiecewise));
    piecewise.warmup_epochs = schedule.warmup_epochs;
    return piecewise;
  } catch (const BadInput& error) {
    throw BadInput("--{}={}: {}. It looks like '0.1;30;0.01', in quotes for a shell", kPiecewise,
                   s.text(kPiecewise), error.what());
  }
}

SaveOptions saving_in(const Settings& s) {
  SaveOptions saving{s.integer("save_model_secs"), s.integer("save_model_steps"),
                     s.integer("max_ckpts_to_keep")};
  if (!s.has("save_model_secs") && saving.every_steps == 0) {
    saving.every_seconds = kDefaultSaveSeconds;
  }
  return saving;
}

OutputOptions output_in(const Settings& s) {
  const std::string dialect = s.text("dialect");
  return {.display_every = s.integer("display_every"),
          .training_accuracy = s.boolean("print_training_accuracy"),
          .total_loss = s.text("loss_type_to_report") == "total_loss",
          .data_format = s.text("data_format"),
          .trace_file = s.path("trace_file"),
          .op_times_file = s.path("op_times_file"),
          .dialect = dialect.empty()       ? Dialect::native
                     : dialect == "paddle" ? Dialect::paddle
                                           : Dialect::summaries,
          .paddle = {s.integer("start_pass"), s.integer("dot_period"), s.integer("saving_period"),
                     s.boolean("save_only_one"), s.path("save_dir"), s.text("config")},
          .summaries = {s.text("log_dir"), s.real("dropout_rate")}};
}

void check_task(const Settings& s) {
  const TaskKind task = task_in(s);
  if (task == TaskKind::classification) return;
  if (!names_data(s)) throw BadInput("--task={} needs --data_dir", name_of(task));
  const auto refuse_if = [&](bool is_given, std::string_view what) {
    if (is_given)
      throw BadInput("{} is for classes, and does not apply to --task={}", what, name_of(task));
  };
  refuse_if(s.text("class_weights") == "balanced", "--class_weights");
  refuse_if(s.has("stop_at_top_1_accuracy"), "--stop_at_top_1_accuracy");
  refuse_if(s.boolean("print_training_accuracy"), "--print_training_accuracy");
  refuse_if(s.has("dialect"), "the other tool's command line");
  refuse_if(task == TaskKind::regression && s.real("label_smoothing") > 0, "--label_smoothing");
}

void check_combinations(const Settings& s) {
  check_task(s);
  if (s.boolean("fine_tune") && !s.boolean("fit_head"))
    throw BadInput(
        "--fine_tune goes on from a fitted head, and this run has no --fit_head. Leave it out");
  if (s.boolean("fit_head") && !names_data(s)) throw BadInput("--fit_head needs --data_dir");
  if (s.has("checkpoint") && !s.has("init_weights"))
    throw BadInput("--checkpoint needs a train folder in --init_weights");
  if (s.has("num_batches") && s.has("num_epochs")) {
    throw BadInput("give either --num_batches or --num_epochs, not both");
  }
  if (s.has("num_epochs") && s.real("num_epochs") == 0)
    throw BadInput("--num_epochs must be above 0");
  if (s.boolean("eval") && !names_data(s)) throw BadInput("--eval needs --data_dir");
  if (s.text("wire_precision") == "bf16" &&
      (s.boolean("deterministic") || !s.boolean("cross_replica_sync"))) {
    throw BadInput(
        "{} needs --wire_precision=fp32. For a run that began in bf16, add --allow_changes",
        s.boolean("deterministic") ? "--deterministic" : "asynchronous training");
  }
  if (s.boolean("deterministic") && !s.boolean("cross_replica_sync")) {
    throw BadInput("asynchronous training depends on timing. Leave out --deterministic");
  }
}

}  // namespace

DeviceChoice device_in(const Settings& s) {
  if (s.text("device") == "auto") return DeviceChoice::automatic;
  return s.text("device") == "gpu" ? DeviceChoice::gpu : DeviceChoice::cpu;
}

std::optional<Precision> precision_in(const Settings& s) {
  for (const Precision precision : kPrecisions) {
    if (s.text("precision") == name_of(precision)) return precision;
  }
  return std::nullopt;
}

int local_workers_in(const Settings& s) {
  return static_cast<int>(s.integer(s.has("local_workers") ? "local_workers" : "num_gpus"));
}

RunConfig RunConfig::resolve(const Settings& chosen) {
  if (!config::only_fits_head(chosen)) return from(with_recipe(chosen).over(Settings::defaults()));
  const auto applies = [](const Flag& flag) { return !only_affects_steps(flag); };
  RunConfig config = from(chosen.over(Settings::defaults()).only(applies));
  // A worker is still planned for steps, though it takes none.
  config.batch_size = chosen.integer("batch_size");
  config.global_batch_size = chosen.integer("global_batch_size");
  config.optimizer_name = "l-bfgs";
  return config;
}

RunConfig RunConfig::from(const Settings& s) {
  check_combinations(s);
  const Index warmup_steps =
      s.has("num_warmup_batches") ? s.integer("num_warmup_batches") : kDefaultWarmupSteps;
  const std::string mode = s.text("variable_update");
  return {
      .settings = s,
      .model_spec = model_spec_in(s),
      .train_dir = s.path("train_dir"),
      .init_weights =
          initial_weights_in(s).empty() ? std::nullopt : std::optional(WeightsRequest::from(s)),
      .eval_only = s.boolean("eval"),
      .allow_changes = s.boolean("allow_changes"),
      .fits_head = s.boolean("fit_head"),
      .fine_tunes = s.boolean("fine_tune"),
      .feature_cache_bytes = static_cast<Index>(s.real("feature_cache_gb") * 0x1p30),
      .classes = s.integer("num_classes"),
      .batch_size = s.integer("batch_size"),
      .global_batch_size = s.integer("global_batch_size"),
      .seed = static_cast<std::uint64_t>(s.integer("seed")),
      .deterministic = s.boolean("deterministic"),
      .input = InputOptions::from(s),
      .optimizer_name = s.text("optimizer"),
      .optimizer = optimizer_in(s),
      .schedule = schedule_in(s),
      .steps = s.integer("num_batches"),
      .epochs = s.real("num_epochs"),
      .warmup_steps = names_data(s) ? 0 : warmup_steps,
      .validation = ValidationPlan::from(s),
      .output = output_in(s),
      .saving = saving_in(s),
      .device = device_in(s),
      .threads = static_cast<int>(s.integer("num_intra_threads")),
      .precision = precision_in(s),
      .gpu_exchange = s.text("gpu_exchange"),
      .records_steps = s.boolean("cuda_graphs"),
      .tries_candidates = s.boolean("gpu_candidates"),
      .overlap_exchange = s.boolean("overlap_exchange"),
      .exchanges_factors = s.boolean("exchange_factors"),
      .wire_is_bf16 = s.text("wire_precision") == "bf16",
      .exchange_timeout_seconds = s.real("exchange_timeout_secs"),
      .min_workers = s.integer("min_workers"),
      .compare_seconds = s.real("compare_weights_secs"),
      .variable_update = mode,
      .local_workers = local_workers_in(s),
      .has_job_name = s.has("job_name"),
      .is_asynchronous = !s.boolean("cross_replica_sync"),
      .max_staleness = s.integer("max_staleness"),
      .sums_over_workers =
          s.boolean("cross_replica_sync") && (mode != "independent" || names_data(s)),
      .prefers_all_reduce = !is_among(mode, {"", "parameter_server", "distributed_replicated"})};
}

Index RunConfig::last_step(const Epochs& epoch_size, const Position& at) const {
  if (only_fits_head()) return 0;
  if (steps > 0) return warmup_steps + steps;
  if (is_benchmark()) return warmup_steps + epoch_size.steps_until({}, epochs);
  return at.step + epoch_size.steps_until(at, epochs);
}

}  // namespace trainerd::config
