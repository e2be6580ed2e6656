// --eval and `report` score the held-out part of a run's own data, and all of any other data.
#pragma once

#include "comm/exchange.h"
#include "daemon/config/run_request.h"

namespace trainerd::train {

// This is what a checkpoint records of the data that its run trained on.
struct TrainingData {
  config::Settings settings;
  std::string fingerprint;
  ClassMap classes;
};

// Returns `given`, with the run's saved flags taken back where they do not suit the data that it
// names. Data at a new path is read with `open`, to see whether it is the run's own.
config::Settings settings_to_score(const config::Settings& given, const TrainingData& run,
                                   const std::function<Data(const DataOptions&)>& open);

// This collective does the same for the run in the --train_dir of an --eval, if there is one.
config::RunRequest request_to_score(const config::RunRequest& request, Exchange& exchange);

}  // namespace trainerd::train
