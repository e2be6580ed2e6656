#include "daemon/config/run_request.h"

#include "daemon/config/data_options.h"
#include "daemon/config/model_spec.h"

namespace trainerd::config {

RunRequest RunRequest::from(const Settings& given) {
  Settings s = given;
  // With --eval, --checkpoint alone chooses among the weights of --train_dir.
  if (s.boolean("eval") && s.has("checkpoint") && !s.has("init_weights"))
    s.set("init_weights", s.text("train_dir"));
  // The weights inside an ONNX model give way to a train folder's, even with --eval.
  const bool has_weights = s.boolean("eval") && s.has("train_dir") ? s.has("init_weights")
                                                                   : !initial_weights_in(s).empty();
  return {.given = s,
          .train_dir = s.path("train_dir"),
          .init_weights = has_weights ? std::optional(WeightsRequest::from(s)) : std::nullopt,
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

void RunRequest::check_model() const {
  if (given.has("model")) model_spec_in(given);
}

}  // namespace trainerd::config
