#include "daemon/job/recipe.h"

#include <algorithm>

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

const Recipe& recipe_for(const Settings& settings) {
  if (!settings.has("data_dir")) return kBenchmark;
  const std::string model = settings.text("model");
  if (model == "mlp") return kMlp;
  if (model == "lenet") return kLenet;
  if (model == "small_vgg") return kSmallVgg;
  if (model == "resnet20") return kCifarResNet;
  return model.starts_with("vgg") ? kVgg : kImageNet;
}

double rate_for(const Recipe& recipe, const Settings& settings) {
  constexpr double kAdamRate = 0.001;
  constexpr double kSgdRate = 0.01;
  // Adam's steps do not scale with the gradient, so its rates and the others' do not carry over.
  if (&recipe != &kBenchmark && settings.has("optimizer")) {
    if (settings.text("optimizer") == "adam") return kAdamRate;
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
  if (!settings.has("piecewise_learning_rate_schedule"))
    lower.set_number("init_learning_rate", rate);
  if (!has_own_schedule(settings)) {
    lower.set_number("num_learning_rate_warmup_epochs", recipe.warmup_epochs);
    lower.set_number("num_epochs_per_decay", recipe.epochs_per_decay);
    lower.set_number("learning_rate_decay_factor", recipe.decay_factor);
    lower.set_number("minimum_learning_rate", rate * recipe.floor);
  }
  return settings.over(lower);
}

}  // namespace trainerd
