#include "daemon/config/recipe.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "models/zoo/zoo.h"

namespace trainerd::config {
namespace {

struct Recipe {
  const char* optimizer;
  bool nesterov = true;
  double weight_decay = 0;
  double epochs = 0;

  // The learning rate scales with the global batch size, up to `max_rate`.
  double rate = 0;
  double rate_batch_size = 0;  // With 0, the rate does not scale.
  double max_rate = 0;

  double warmup_epochs = 0;
  double epochs_per_decay = 0;
  double decay_factor = 0;
  double floor = 0;  // The decay stops at this fraction of the rate.

  // These two are in the form that Settings::decode reads.
  const char* other_flags = "";
  const char* image_flags = "";  // They are left out with --crop=none, which is for plain images.

  // Such a recipe scales its rate by the root of the batch size, and decays it along a cosine.
  bool is_adamw() const { return optimizer == std::string_view("adamw"); }
};

constexpr Recipe kBenchmark{.optimizer = "sgd", .weight_decay = 4e-5, .rate = 0.005};
constexpr Recipe kMlp{.optimizer = "adam", .epochs = 10, .rate = 0.001};
constexpr Recipe kLenet{.optimizer = "momentum",
                        .weight_decay = 4e-5,
                        .epochs = 10,
                        .rate = 0.04,
                        .rate_batch_size = 64,
                        .max_rate = 0.08,
                        .warmup_epochs = 0.05,
                        .epochs_per_decay = 0.3,
                        .decay_factor = 0.5,
                        .floor = 0.0625};
constexpr Recipe kSmallVgg{.optimizer = "momentum",
                           .nesterov = false,
                           .weight_decay = 5e-4,
                           .epochs = 30,
                           .rate = 0.1,
                           .rate_batch_size = 128,
                           .max_rate = 0.1,
                           .epochs_per_decay = 10,
                           .decay_factor = 0.1,
                           .floor = 0.01};
constexpr Recipe kVgg{.optimizer = "momentum",
                      .weight_decay = 5e-4,
                      .epochs = 90,
                      .rate = 0.01,
                      .rate_batch_size = 256,
                      .max_rate = 0.02,
                      .epochs_per_decay = 30,
                      .decay_factor = 0.1,
                      .floor = 0.001};
constexpr Recipe kCifarResNet{.optimizer = "momentum",
                              .weight_decay = 1e-4,
                              .epochs = 160,
                              .rate = 0.1,
                              .rate_batch_size = 128,
                              .max_rate = 0.4,
                              .epochs_per_decay = 70,
                              .decay_factor = 0.1,
                              .floor = 0.01};
// The deep networks with batch norm use this recipe.
constexpr Recipe kImageNet{.optimizer = "momentum",
                           .weight_decay = 1e-4,
                           .epochs = 90,
                           .rate = 0.1,
                           .rate_batch_size = 256,
                           .max_rate = 3.2,
                           .warmup_epochs = 5,
                           .epochs_per_decay = 30,
                           .decay_factor = 0.1,
                           .floor = 0.001};

constexpr Recipe kFineTuning{.optimizer = "momentum",
                             .weight_decay = 1e-4,
                             .epochs = 10,
                             .rate = 0.01,
                             .rate_batch_size = 64,
                             .max_rate = 0.04,
                             .warmup_epochs = 0.5,
                             .epochs_per_decay = 4,
                             .decay_factor = 0.2,
                             .floor = 0.04};

// The transformers and the ConvNeXts train with the regularizers of DeiT.
constexpr Recipe kTransformer{
    .optimizer = "adamw",
    .weight_decay = 0.05,
    .epochs = 300,
    .rate = 5e-4,
    .rate_batch_size = 256,
    .max_rate = 2e-3,
    .warmup_epochs = 5,
    .other_flags =
        "decay_vectors=false gradient_clip_norm=1 drop_path_rate=0.1 label_smoothing=0.1",
    .image_flags =
        "interpolation=bicubic auto_augment=rand_augment mixup=0.8 cutmix=1 random_erasing=0.25"};
constexpr Recipe kConvNext{
    .optimizer = "adamw",
    .weight_decay = 0.05,
    .epochs = 300,
    .rate = 1e-3,
    .rate_batch_size = 256,
    .max_rate = 4e-3,
    .warmup_epochs = 20,
    .other_flags = "decay_vectors=false drop_path_rate=0.1 label_smoothing=0.1",
    .image_flags = kTransformer.image_flags};
// These networks are too small to gain from mixing images.
constexpr Recipe kMobile{
    .optimizer = "adamw",
    .weight_decay = 0.05,
    .epochs = 300,
    .rate = 2e-3,
    .rate_batch_size = 256,
    .max_rate = 4e-3,
    .warmup_epochs = 5,
    .other_flags = "decay_vectors=false dropout_rate=0.2 drop_path_rate=0.1 label_smoothing=0.1",
    .image_flags = "interpolation=bicubic auto_augment=rand_augment random_erasing=0.2"};

// No recipe for fine-tuning names an interpolation, because the weights bring their own.
constexpr Recipe fine_tuning_with_adamw(double rate, const char* other_flags) {
  return {.optimizer = "adamw",
          .weight_decay = 0.05,
          .epochs = 10,
          .rate = rate,
          .rate_batch_size = 256,
          .max_rate = 2 * rate,
          .warmup_epochs = 1,
          .other_flags = other_flags,
          .image_flags = "auto_augment=rand_augment"};
}

constexpr Recipe kTransformerFineTuning = fine_tuning_with_adamw(
    1e-3,
    "layer_decay=0.75 decay_vectors=false gradient_clip_norm=1 drop_path_rate=0.1 "
    "label_smoothing=0.1");
constexpr Recipe kConvNextFineTuning = fine_tuning_with_adamw(
    1e-3,
    "layer_decay=0.8 decay_vectors=false gradient_clip_norm=1 drop_path_rate=0.1 "
    "label_smoothing=0.1");
constexpr Recipe kMobileFineTuning = fine_tuning_with_adamw(
    3e-3, "decay_vectors=false gradient_clip_norm=1 drop_path_rate=0.1 label_smoothing=0.1");

// Behind a fitted head the network is good already, and higher rates would only undo that.
constexpr Recipe kTransformerAfterHead{
    .optimizer = "adamw",
    .weight_decay = 0.05,
    .epochs = 4,
    .rate = 2e-4,
    .rate_batch_size = 256,
    .max_rate = 4e-4,
    .warmup_epochs = 1,
    .other_flags = "layer_decay=0.75 decay_vectors=false gradient_clip_norm=1 label_smoothing=0.1"};

// A head that learns alone cannot damage the features, and noise in them would only slow it down.
constexpr Recipe kLinearProbe{.optimizer = "adamw",
                              .epochs = 10,
                              .rate = 4e-3,
                              .rate_batch_size = 256,
                              .max_rate = 8e-3,
                              .warmup_epochs = 1};

// Returns null for a classic network. It does so too where AdamW is not the optimizer, because
// these recipes' rates and weight decay would be far off for any other.
const Recipe* adamw_recipe_for(const Settings& settings) {
  const std::string model = settings.text("model");
  const bool can_use_adamw = settings.has("optimizer") ? settings.text("optimizer") == "adamw"
                                                       : settings.boolean("cross_replica_sync");
  if (!can_use_adamw || !is_in_zoo(model)) return nullptr;
  const auto choose = [&](const Recipe& from_scratch, const Recipe& fine_tuning) {
    if (!settings.has("init_weights")) return &from_scratch;
    return settings.text("freeze") == "body" ? &kLinearProbe : &fine_tuning;
  };
  switch (zoo_entry(model).family) {
    case Family::transformer:
      return choose(kTransformer,
                    settings.boolean("fit_head") ? kTransformerAfterHead : kTransformerFineTuning);
    case Family::convnext:
      return choose(kConvNext, kConvNextFineTuning);
    case Family::mobile:
      return choose(kMobile, kMobileFineTuning);
    case Family::classic:
      break;
  }
  return nullptr;
}

bool is_cifar_resnet(const std::string& model) {
  return model.starts_with("resnet") && is_in_zoo(model) &&
         zoo_entry(model).home_dataset == std::string_view("cifar10");
}

const Recipe& recipe_for(const Settings& settings) {
  if (!names_data(settings) || settings.has("data_name")) return kBenchmark;
  if (const Recipe* recipe = adamw_recipe_for(settings)) return *recipe;
  if (settings.has("init_weights") && (settings.has("freeze") || settings.has("input_mean")))
    return kFineTuning;
  const std::string model = settings.text("model");
  // Adam is the safest choice for a network about which we know nothing.
  if (model == "mlp" || model == "trivial" || !is_in_zoo(model)) return kMlp;
  if (model == "lenet") return kLenet;
  if (model == "small_vgg") return kSmallVgg;
  if (is_cifar_resnet(model)) return kCifarResNet;
  return model.starts_with("vgg") || is_among(model, {"alexnet", "overfeat", "googlenet"})
             ? kVgg
             : kImageNet;
}

// These are the learning rates that tf_cnn_benchmarks gives its ResNets.
void add_resnet_rates(const Settings& settings, Settings& lower) {
  constexpr const char* kPiecewise = "piecewise_learning_rate_schedule";
  lower.set("init_learning_rate", "");
  if (is_cifar_resnet(settings.text("model")))
    return lower.set(kPiecewise, "0.1;82;0.01;123;0.001;300;0.0002");
  const double base = settings.has("resnet_base_lr") ? settings.real("resnet_base_lr") : 0.128;
  const double peak = base * settings.real("global_batch_size") / 256;
  lower.set(kPiecewise, fmt::format("{:.9g};30;{:.9g};60;{:.9g};80;{:.9g};90;{:.9g}", peak,
                                    peak / 10, peak / 100, peak / 1e3, peak / 1e4));
  lower.set("num_learning_rate_warmup_epochs", "5");
}

double rate_for(const Recipe& recipe, const Settings& settings) {
  constexpr double kAdamRate = 0.001;
  constexpr double kSgdRate = 0.01;
  constexpr double kLarsRate = 2;  // At a batch of 256.
  // Adam's steps do not scale with the gradient, so it needs other rates than SGD does.
  if (&recipe != &kBenchmark && !recipe.is_adamw() && settings.has("optimizer")) {
    if (settings.text("optimizer").starts_with("adam")) return kAdamRate;
    if (settings.text("optimizer") == "lars")
      return kLarsRate * std::sqrt(settings.real("global_batch_size") / 256);
    if (recipe.optimizer == std::string_view("adam")) return kSgdRate;
  }
  if (recipe.rate_batch_size == 0 || !settings.has("global_batch_size")) return recipe.rate;
  const double scale = settings.real("global_batch_size") / recipe.rate_batch_size;
  if (!recipe.is_adamw()) return std::min(recipe.rate * scale, recipe.max_rate);
  // Two digits keep the rate readable where the run announces it.
  const double rate = std::min(recipe.rate * std::sqrt(scale), recipe.max_rate);
  return parse_number<double>(fmt::format("{:.2g}", rate)).value_or(rate);
}

bool has_own_schedule(const Settings& settings) {
  const auto is_schedule = [](const Flag& flag) {
    const std::string_view name = flag.name;
    return flag.scope == Flag::Scope::recipe && name != "optimizer" && name != "nesterov";
  };
  return !settings.only(is_schedule).values().empty();
}

void add_step_decay(const Recipe& recipe, double rate, const Settings& settings, Settings& lower) {
  lower.set_number("num_learning_rate_warmup_epochs", recipe.warmup_epochs);
  lower.set_number("num_epochs_per_decay", recipe.epochs_per_decay);
  lower.set_number("learning_rate_decay_factor", recipe.decay_factor);
  lower.set_number("minimum_learning_rate", rate * recipe.floor);
  const bool is_tf_job = settings.has("data_name") || settings.has("resnet_base_lr");
  if (is_tf_job && settings.text("model").starts_with("resnet")) add_resnet_rates(settings, lower);
}

// The warm-up takes at most a tenth of a short run.
void add_cosine_decay(const Recipe& recipe, const Settings& settings, Settings& lower) {
  const double epochs = settings.has("num_epochs") ? settings.real("num_epochs") : recipe.epochs;
  lower.set_number("num_learning_rate_warmup_epochs", std::min(recipe.warmup_epochs, epochs / 10));
  lower.set("cosine_decay", "true");
}

}  // namespace

Settings with_recipe(const Settings& settings) {
  if (only_fits_head(settings)) return settings;
  const Recipe& recipe = recipe_for(settings);
  const double rate = rate_for(recipe, settings);
  Settings lower = Settings::decode(recipe.other_flags);
  const TaskKind task = task_in(settings);
  if (task != TaskKind::classification) lower.set("label_smoothing", "");
  // RandAugment and the others change what is to be measured.
  if (settings.text("crop") != "none" && task != TaskKind::regression)
    lower = lower.over(Settings::decode(recipe.image_flags));
  lower.set_number("weight_decay", recipe.weight_decay);
  if (!settings.has("optimizer")) {
    lower.set("optimizer", recipe.optimizer);
    lower.set("nesterov", recipe.nesterov ? "true" : "false");
  }
  if (recipe.epochs > 0 && !settings.has("num_batches"))
    lower.set_number("num_epochs", recipe.epochs);
  if (settings.has("data_name") && names_data(settings) && !settings.has("num_epochs"))
    lower.set("num_batches", "100");
  if (!settings.has("piecewise_learning_rate_schedule"))
    lower.set_number("init_learning_rate", rate);
  if (has_own_schedule(settings)) return settings.over(lower);
  if (recipe.is_adamw()) {
    add_cosine_decay(recipe, settings, lower);
  } else {
    add_step_decay(recipe, rate, settings, lower);
  }
  return settings.over(lower);
}

std::string describe_recipe(const Settings& settings) {
  if (&recipe_for(settings) == &kBenchmark) return "";
  const Settings all = with_recipe(settings);
  const Settings added = all.only([&](const Flag& flag) {
    const std::string value = all.text(flag.name);
    return !settings.has(flag.name) && value != flag.default_value && value != "0";
  });
  if (added.values().empty()) return "";
  return "the default recipe adds " + join(added.as_words(), " ");
}

}  // namespace trainerd::config
