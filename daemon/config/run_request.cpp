#include "daemon/config/run_request.h"

#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/model_spec.h"

namespace trainerd::config {

RunRequest RunRequest::from(const Settings& given) {
  Settings s = given;
  // With --eval, --checkpoint alone chooses among the weights of --train_dir.
  if (s.boolean("eval") && s.has("checkpoint") && !s.has("init_weights"))
    s.set("init_weights", s.text("train_dir"));
  // The weights inside an ONNX model give way to a train folder's, even with --eval.
  const Settings if_new = with_implied_head(s);
  const bool has_weights = s.boolean("eval") && s.has("train_dir")
                               ? s.has("init_weights")
                               : !initial_weights_in(if_new).empty();
  if (trains_each_fold(s) && !s.has("train_dir"))
    throw BadInput("--folds needs --train_dir, for the run of each fold");
  return {.given = s,
          .train_dir = s.path("train_dir"),
          .init_weights = has_weights ? std::optional(WeightsRequest::from(if_new)) : std::nullopt,
          .uses_default_backbone = wants_default_backbone(s),
          .separate_folds = trains_each_fold(s) ? static_cast<int>(s.integer("folds")) : 0,
          .check_gpu = s.boolean("check_gpu"),
          .eval_only = s.boolean("eval"),
          .eval = {std::chrono::seconds(s.integer("eval_interval_secs")), s.path("eval_dir"),
                   s.list("eval_weights")},
          .device = device_in(s),
          .precision = precision_in(s),
          .names_precision = s.has("precision"),
          .names_decoder = s.has("decode"),
          .min_workers = s.integer("min_workers"),
          .exchange_timeout_seconds = s.real("exchange_timeout_secs"),
          .read_timeout_is_too_long =
              names_data(s) && s.real("read_timeout_secs") >= s.real("exchange_timeout_secs")};
}

RunRequest RunRequest::with_weights(const std::string& weights) const {
  Settings changed = given;
  changed.set("init_weights", weights);
  return from(changed);
}

Path RunRequest::folder_of_fold(int fold) const {
  return train_dir.value_or("") / fmt::format("fold-{}", fold);
}

RunRequest RunRequest::for_fold(int fold) const {
  Settings changed = given;
  changed.set("fold", std::to_string(fold));
  changed.set("train_dir", folder_of_fold(fold).native());
  return from(changed);
}

void RunRequest::check_model() const {
  if (given.has("model")) model_spec_in(given);
}

}  // namespace trainerd::config
