// This header has the typed view of a training command's flags. A RunRequest holds what is needed
// before the model is known, because a resumed run reads its model from the train folder.
#pragma once

#include <chrono>

#include "daemon/config/run_config.h"

namespace trainerd::config {

// These options say what --eval validates, and how often.
struct EvalOptions {
  std::chrono::seconds interval{};  // With 0, it validates once.
  std::optional<Path> events_folder;
  std::vector<std::string> paddle_passes;
};

struct RunRequest {
  Settings given;
  std::optional<Path> train_dir;
  std::optional<WeightsRequest> init_weights;
  bool uses_default_backbone = false;  // This holds unless the train folder has a run to resume.
  int separate_folds = 0;              // Each of these folds needs a run of its own.
  bool check_gpu = false;
  bool eval_only = false;
  EvalOptions eval;

  DeviceChoice device = DeviceChoice::automatic;
  std::optional<Precision> precision;
  // A device that lacks a precision or a decoder is refused only if the user asked for it just now.
  bool names_precision = false;
  bool names_decoder = false;

  Index min_workers = 1;
  double exchange_timeout_seconds = 0;
  bool read_timeout_is_too_long = false;  // A hung read would outlast the other workers' patience.

  static RunRequest from(const Settings& given);
  // Returns this request as if it had --init_weights=`weights`.
  RunRequest with_weights(const std::string& weights) const;
  // `fold` counts from 1.
  Path folder_of_fold(int fold) const;
  RunRequest for_fold(int fold) const;
  // Throws BadInput if the request names a model that does not exist.
  void check_model() const;
};

}  // namespace trainerd::config
