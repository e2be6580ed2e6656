// This is the table of the conditions under which a flag has no effect.

#include "daemon/config/unused_flags.h"

#include <array>

#include "base/text.h"
#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/model_spec.h"
#include "models/graph/model.h"

namespace trainerd::config {
namespace {

// A Situation is a run, as the conditions see it.
struct Situation : Settings, RunFacts {
  bool is(const char* flag, std::initializer_list<std::string_view> values) const {
    return is_among(text(flag), values);
  }
};

struct Condition {
  // Spaces separate the flags. A name in brackets stands for a whole group of the table of flags.
  const char* flags;
  bool (*holds)(const Situation& run);
  const char* reason;
  const char* shown_flag = nullptr;  // Its value goes into the reason.
};

bool model_has_dropout(const Situation& run) {
  const ModelSpec spec = model_spec_in(run.only([](const Flag& flag) {
    return is_among(flag.name, {"model", "model_text", "model_origin"});
  }));
  ModelOptions options{spec.input, run.integer("num_classes")};
  options.dropout_rate = 0.5F;  // Some models have dropout only if it is given a rate.
  return std::ranges::any_of(spec.build(options).nodes, [](const Node& node) {
    return std::holds_alternative<Dropout>(node.op);
  });
}

constexpr const char* kAugmentationFlags =
    "crop_min_area crop_padding flip auto_augment rand_augment_magnitude rand_augment_ops "
    "color_jitter hue_jitter random_erasing mixup cutmix label_smoothing";
constexpr const char* kValidationFlags =
    "eval_during_training_every_n_steps eval_during_training_at_specified_steps "
    "eval_during_training_every_n_epochs eval_during_training_at_specified_epochs keep_best "
    "early_stopping_patience stop_at_top_1_accuracy";
constexpr const char* kSavingFlags =
    "save_model_secs save_model_steps max_ckpts_to_keep keep_best allow_changes";

bool only_validates(const Situation& run) { return run.boolean("eval"); }
bool is_synthetic(const Situation& run) { return !names_data(run) || run.boolean("fake_data"); }

// Without --data_name, a benchmark's images are made at the size that the model takes.
bool never_resizes(const Situation& run) {
  return !names_data(run) && !run.has("data_name") && !run.is("crop", {"random_resized"}) &&
         run.real("eval_crop_fraction") == 1 && run.is("auto_augment", {"", "none"});
}

constexpr const char* kOnlyValidates = "--eval does not train";
constexpr const char* kOtherOptimizer = "the optimizer is {}";

// A flag is reported under the first condition that holds.
constexpr auto kConditions = std::to_array<Condition>({
    {"[The optimizer] [The learning rate] num_epochs num_batches num_warmup_batches "
     "global_batch_size seed freeze disable_dropout dropout_rate drop_path_rate resnet_base_lr "
     "print_training_accuracy loss_type_to_report trace_file overlap_exchange "
     "wire_precision exchange_factors powersgd_rank powersgd_start compare_weights_secs",
     only_validates, kOnlyValidates},
    {kAugmentationFlags, only_validates, kOnlyValidates},
    {kValidationFlags, only_validates, kOnlyValidates},
    {kSavingFlags, only_validates, kOnlyValidates},
    {"eval_interval_secs eval_dir", [](const Situation& run) { return !only_validates(run); },
     "there is no --eval"},

    {"feature_cache_gb",
     [](const Situation& run) { return !run.boolean("fit_head") && !run.has("freeze"); },
     "no layer is frozen"},

    // A benchmark does augment its images, so that its speed includes that work.
    {"[The data's layout] folds fold validation_fraction max_bad_records decode background "
     "pixel_range mirror "
     "read_ahead_mb read_timeout_secs cache_dir cache_size_gb",
     is_synthetic, "this run is on synthetic data"},
    {"interpolation eval_crop_mode", never_resizes, "this benchmark resizes no image"},
    {"num_warmup_batches", [](const Situation& run) { return names_data(run); },
     "only a benchmark has untimed steps. See --num_learning_rate_warmup_epochs"},
    {"background pixel_range cache_dir cache_size_gb",
     [](const Situation& run) { return run.has_decoded_images; },
     "this data holds pixels and not image files"},
    {"cache_size_gb", [](const Situation& run) { return !run.has("cache_dir"); },
     "there is no --cache_dir"},
    {"mirror", [](const Situation& run) { return !run.is("dialect", {"summaries"}); },
     "this run downloads no data set. See `trainerd data fetch`"},
    {kValidationFlags, [](const Situation& run) { return !run.has_validation; },
     "the data has no validation part"},
    {kSavingFlags, [](const Situation& run) { return !run.has("train_dir"); },
     "there is no --train_dir"},

    {"crop_padding", [](const Situation& run) { return !run.is("crop", {"pad"}); },
     "--crop is {} and not pad", "crop"},
    {"crop_min_area", [](const Situation& run) { return !run.is("crop", {"random_resized"}); },
     "--crop is {} and not random_resized", "crop"},
    {"rand_augment_magnitude rand_augment_ops",
     [](const Situation& run) { return !run.is("auto_augment", {"rand_augment"}); },
     "--auto_augment is {}", "auto_augment"},

    {"weights_key", [](const Situation& run) { return !run.has("init_weights"); },
     "there is no --init_weights"},
    {"dropout_rate disable_dropout", [](const Situation& run) { return !model_has_dropout(run); },
     "{} has no dropout", "model"},
    {"dropout_rate", [](const Situation& run) { return run.boolean("disable_dropout"); },
     "--disable_dropout removes the dropout"},

    {"momentum", [](const Situation& run) { return run.is("optimizer", {"sgd"}); },
     "--optimizer=sgd has no momentum. SGD with momentum is --optimizer=momentum"},
    {"momentum",
     [](const Situation& run) {
       return !run.is("optimizer", {"momentum", "lars"});
     },
     kOtherOptimizer, "optimizer"},
    {"nesterov", [](const Situation& run) { return !run.is("optimizer", {"momentum"}); },
     kOtherOptimizer, "optimizer"},
    {"rmsprop_decay rmsprop_momentum rmsprop_epsilon",
     [](const Situation& run) { return !run.is("optimizer", {"rmsprop"}); }, kOtherOptimizer,
     "optimizer"},
    {"adam_beta1 adam_beta2 adam_epsilon",
     [](const Situation& run) {
       return !run.is("optimizer", {"adam", "adamw"});
     },
     kOtherOptimizer, "optimizer"},
    {"lars_trust", [](const Situation& run) { return !run.is("optimizer", {"lars"}); },
     kOtherOptimizer, "optimizer"},
    {"decay_vectors", [](const Situation& run) { return run.real("weight_decay") == 0; },
     "--weight_decay is 0"},
    {"resnet_base_lr",
     [](const Situation& run) { return !run.text("model").starts_with("resnet"); },
     "{} is not a ResNet", "model"},
    {"resnet_base_lr", [](const Situation& run) { return run.has("init_learning_rate"); },
     "the learning rate is --init_learning_rate={}", "init_learning_rate"},

    {"data_format", [](const Situation& /*run*/) { return true; },
     "each back end picks its own layout"},
    {"gpu_exchange cuda_graphs gpu_candidates op_times_file",
     [](const Situation& run) { return !run.is_on_gpu; }, "this run is on the CPU"},
    {"powersgd_start", [](const Situation& run) { return run.integer("powersgd_rank") == 0; },
     "there is no --powersgd_rank"},
    {"max_staleness", [](const Situation& run) { return run.boolean("cross_replica_sync"); },
     "training is synchronous. See --nocross_replica_sync"},
    {"task_index",
     [](const Situation& run) { return !run.has("job_name") && !run.has("worker_hosts"); },
     "there is no --job_name"},
    {"gpu_exchange overlap_exchange wire_precision exchange_timeout_secs "
     "peer_timeout_secs max_restarts compare_weights_secs variable_update interface port_range "
     "encrypt_tensors",
     [](const Situation& run) { return run.is_alone && run.boolean("cross_replica_sync"); },
     "the job has one worker"},
});

bool is_named_in(const Condition& condition, const FlagGroup& group, const Flag& flag) {
  const std::string names = fmt::format(" {} ", condition.flags);
  return names.find(fmt::format(" {} ", flag.name)) != names.npos ||
         names.find(fmt::format("[{}]", group.title)) != names.npos;
}

}  // namespace

std::vector<std::string> unused_flag_notices(const Settings& given, const Settings& resolved,
                                             const RunFacts& facts) {
  const Situation run{resolved, facts};
  std::map<std::string, std::vector<std::string>> flags_by_reason;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (!given.has(flag.name)) continue;
      if (only_fits_head(resolved) && only_affects_steps(flag)) {
        flags_by_reason["only a head is fitted. --fine_tune goes on to take optimizer steps"]
            .push_back(fmt::format("--{}", flag.name));
        continue;
      }
      const auto* condition = std::ranges::find_if(kConditions, [&](const Condition& one) {
        return is_named_in(one, group, flag) && one.holds(run);
      });
      if (condition == kConditions.end()) continue;
      const std::string shown =
          condition->shown_flag != nullptr ? run.text(condition->shown_flag) : "";
      flags_by_reason[fmt::format(fmt::runtime(condition->reason), shown)].push_back(
          fmt::format("--{}", flag.name));
    }
  }
  std::vector<std::string> notices;
  notices.reserve(flags_by_reason.size());
  for (const auto& [reason, flags] : flags_by_reason) {
    notices.push_back(fmt::format("{} {} no effect, because {}", join(flags, ", "),
                                  flags.size() == 1 ? "has" : "have", reason));
  }
  return notices;
}

}  // namespace trainerd::config
