// This header has ConfigResolver, which turns a RunRequest into a RunConfig. Each setting comes
// from the first of these that has it: the command line, the run that is resumed or joined, the
// weights to start from, what suits the data, the model's recipe, and the flag's default. A flag
// that is taken back skips the run and the weights.
#pragma once

#include "daemon/config/run_request.h"
#include "daemon/config/unused_flags.h"
#include "daemon/config/weights_metadata.h"

namespace trainerd::config {

// Each method adds what has become known, and returns the config so far. All throw BadInput.
class ConfigResolver {
 public:
  explicit ConfigResolver(const RunRequest& request) : given_(request.given), chosen_(given_) {}

  // A run begins in exactly one of these three ways. `saved` is a checkpoint's encoded settings.
  RunConfig start(const std::optional<WeightsMetadata>& weights);
  RunConfig resume(const std::string& saved);
  RunConfig join(const std::string& saved, const std::string& precision);

  // `evaluated` describes the weights that --eval validates, whose input size takes priority.
  RunConfig fit_to(const Data& data, const ModelSpec& model, const WeightsMetadata* evaluated);
  // A run that fits a head may make a validation split and choose a precision, when it is new.
  bool may_hold_out() const;
  bool may_choose_precision() const;
  RunConfig choose_precision(Precision precision);
  // This trains the whole network in place of a head that is too large, unless the user has asked
  // for the head. It then throws BadInput.
  RunConfig do_without_head(const std::string& why);
  RunConfig choose_batch_size(Index samples);
  RunConfig choose_global_batch_size(Index samples);
  RunConfig choose_benchmark_length(Index steps, Index warmup_steps);

  // Call this once the batch sizes are chosen. It refuses a resumed run that has changed because a
  // flag was taken back, and warns of the user's flags that have no effect.
  void confirm(const RunFacts& facts) const;

  // Returns, as text, the settings so far that all workers must have been given alike.
  std::string shared_settings() const;
  // Logs the flags that the model's default recipe adds to the settings so far.
  void announce_recipe() const;

 private:
  RunConfig choose(const char* flag, Index value);
  void fit_image_size_to(const ModelSpec& model);

  Settings given_;
  std::optional<Settings> saved_;
  Settings pretrained_cropping_;
  Settings chosen_;  // This has every layer but the recipe and the defaults.
};

}  // namespace trainerd::config
