#include "daemon/job/recipe.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "models/zoo.h"

namespace trainerd {
namespace {

struct Recipe {
  const char* optimizer;
  bool nesterov = true;
  double weight_decay = 0;
  double epochs = 0;

  // The rate follows the global batch size in proportion, up to the most that the model bears.
  double rate = 0;
  double rate_batch_size = 0;  // 0 where it does not.
  double most_rate = 0;

  double warmup_epochs = 0;
  double epochs_per_decay = 0;
  double decay_factor = 0;
  double floor = 0;  // As a fraction of the rate.
};

constexpr Recipe kBenchmark{.optimizer = "sgd", .weight_decay = 4e-5, .rate = 0.005};
constexpr Recipe kMlp{.optimizer = "adam", .epochs = 10, .rate = 0.001};
constexpr Recipe kLenet{.optimizer = "momentum",
                        .weight_decay = 4e-5,
                        .epochs = 10,
                        .rate = 0.04,
                        .rate_batch_size = 64,
                        .most_rate = 0.08,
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
                           .most_rate = 0.1,
                           .epochs_per_decay = 10,
                           .decay_factor = 0.1,
                           .floor = 0.01};
constexpr Recipe kVgg{.optimizer = "momentum",
                      .weight_decay = 5e-4,
                      .epochs = 90,
                      .rate = 0.01,
                      .rate_batch_size = 256,
                      .most_rate = 0.02,
                      .epochs_per_decay = 30,
                      .decay_factor = 0.1,
                      .floor = 0.001};
constexpr Recipe kCifarResNet{.optimizer = "momentum",
                              .weight_decay = 1e-4,
                              .epochs = 160,
                              .rate = 0.1,
                              .rate_batch_size = 128,
                              .most_rate = 0.4,
                              .epochs_per_decay = 70,
                              .decay_factor = 0.1,
                              .floor = 0.01};
// For the deep networks with batch norm.
constexpr Recipe kImageNet{.optimizer = "momentum",
                           .weight_decay = 1e-4,
                           .epochs = 90,
                           .rate = 0.1,
                           .rate_batch_size = 256,
                           .most_rate = 3.2,
                           .warmup_epochs = 5,
                           .epochs_per_decay = 30,
                           .decay_factor = 0.1,
                           .floor = 0.001};

constexpr Recipe kFineTuning{.optimizer = "momentum",
                             .weight_decay = 1e-4,
                             .epochs = 10,
                             .rate = 0.01,
                             .rate_batch_size = 64,
                             .most_rate = 0.04,
                             .warmup_epochs = 0.5,
                             .epochs_per_decay = 4,
                             .decay_factor = 0.2,
                             .floor = 0.04};

bool is_cifar_resnet(const std::string& model) {
  return model.starts_with("resnet") && is_in_zoo(model) &&
         zoo_entry(model).home_dataset == std::string_view("cifar10");
}

const Recipe& recipe_for(const Settings& settings) {
  if (!settings.has("data_dir") || settings.has("data_name")) return kBenchmark;
  if (settings.has("init_weights") && (settings.has("freeze") || settings.has("input_mean")))
    return kFineTuning;
  const std::string model = settings.text("model");
  // Adam gets somewhere with a network of which nothing is known.
  if (model == "mlp" || model == "trivial" || !is_in_zoo(model)) return kMlp;
  if (model == "lenet") return kLenet;
  if (model == "small_vgg") return kSmallVgg;
  if (is_cifar_resnet(model)) return kCifarResNet;
  return model.starts_with("vgg") || is_among(model, {"alexnet", "overfeat", "googlenet"})
             ? kVgg
             : kImageNet;
}

// What tf_cnn_benchmarks' ResNets learn with.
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
  // Adam's steps do not scale with the gradient, so its rates and the others' do not carry over.
  if (&recipe != &kBenchmark && settings.has("optimizer")) {
    if (settings.text("optimizer").starts_with("adam")) return kAdamRate;
    if (settings.text("optimizer") == "lars")
      return kLarsRate * std::sqrt(settings.real("global_batch_size") / 256);
    if (recipe.optimizer == std::string_view("adam")) return kSgdRate;
  }
  if (recipe.rate_batch_size == 0 || !settings.has("global_batch_size")) return recipe.rate;
  const double scale = settings.real("global_batch_size") / recipe.rate_batch_size;
  return std::min(recipe.rate * scale, recipe.most_rate);
}

bool has_own_schedule(const Settings& settings) {
  const auto is_schedule = [](const Flag& flag) {
    const std::string_view name = flag.name;
    return flag.scope == Flag::Scope::recipe && name != "optimizer" && name != "nesterov";
  };
  return !settings.only(is_schedule).values().empty();
}

}  // namespace

Settings with_recipe(const Settings& settings) {
  const Recipe& recipe = recipe_for(settings);
  const double rate = rate_for(recipe, settings);
  Settings lower;
  lower.set_number("weight_decay", recipe.weight_decay);
  if (!settings.has("optimizer")) {
    lower.set("optimizer", recipe.optimizer);
    lower.set("nesterov", recipe.nesterov ? "true" : "false");
  }
  if (recipe.epochs > 0 && !settings.has("num_batches"))
    lower.set_number("num_epochs", recipe.epochs);
  if (settings.has("data_name") && settings.has("data_dir") && !settings.has("num_epochs"))
    lower.set("num_batches", "100");
  if (!settings.has("piecewise_learning_rate_schedule"))
    lower.set_number("init_learning_rate", rate);
  if (!has_own_schedule(settings)) {
    lower.set_number("num_learning_rate_warmup_epochs", recipe.warmup_epochs);
    lower.set_number("num_epochs_per_decay", recipe.epochs_per_decay);
    lower.set_number("learning_rate_decay_factor", recipe.decay_factor);
    lower.set_number("minimum_learning_rate", rate * recipe.floor);
    const bool is_tf_job = settings.has("data_name") || settings.has("resnet_base_lr");
    if (is_tf_job && settings.text("model").starts_with("resnet")) {
      add_resnet_rates(settings, lower);
    }
  }
  return settings.over(lower);
}

}  // namespace trainerd
