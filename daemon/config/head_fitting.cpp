#include "daemon/config/head_fitting.h"

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/data_options.h"
#include "daemon/config/model_spec.h"

namespace trainerd::config {

bool wants_default_backbone(const Settings& given) {
  return names_data(given) && !given.has("model") && !given.has("init_weights") &&
         !given.boolean("eval");
}

Settings with_implied_head(Settings given) {
  const bool chooses_backbone = wants_default_backbone(given);
  if (chooses_backbone) given.set("init_weights", kDefaultBackbone);
  const bool is_implied = given.boolean("fine_tune") || (chooses_backbone && !given.has("freeze"));
  if (is_implied && !given.has("fit_head")) given.set("fit_head", "true");
  return given;
}

bool began_with_fitted_head(std::string_view saved) {
  return Settings::decode(saved).boolean("fit_head");
}

bool only_fits_head(const Settings& settings) {
  return settings.boolean("fit_head") && !settings.boolean("fine_tune");
}

bool only_affects_steps(const Flag& flag) {
  const std::string_view name = flag.name;
  for (const FlagGroup& group : flag_groups()) {
    if (is_among(group.title, {"The optimizer", "The learning rate"}) &&
        std::ranges::count(group.flags, name, &Flag::name) > 0)
      return true;
  }
  return name.starts_with("eval_during_training") || name.starts_with("rand_augment") ||
         name.starts_with("powersgd") ||
         is_among(name, {"num_epochs",
                         "num_batches",
                         "batch_size",
                         "global_batch_size",
                         "freeze",
                         "drop_path_rate",
                         "crop_min_area",
                         "crop_padding",
                         "flip",
                         "auto_augment",
                         "color_jitter",
                         "hue_jitter",
                         "random_erasing",
                         "mixup",
                         "cutmix",
                         "label_smoothing",
                         "early_stopping_patience",
                         "stop_at_top_1_accuracy",
                         "wire_precision",
                         "exchange_factors",
                         "decode"});
}

bool trains_each_fold(const Settings& given) {
  return given.has("folds") && !given.has("fold") && !given.boolean("eval") &&
         !only_fits_head(with_implied_head(given));
}

void refuse_folds_in_one_job() {
  throw BadInput(
      "--folds trains this model once for each fold, which this launcher cannot do in one job. "
      "Start a job for each --fold=N, with --train_dir=DIR/fold-N. The same flags with "
      "--train_dir=DIR and no --fold then sum them up, on one machine");
}

}  // namespace trainerd::config
