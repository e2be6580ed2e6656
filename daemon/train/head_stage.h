// With --fit_head, a run begins by fitting a linear head to its frozen backbone's features. The
// fitted head is then the state of step 0, so that saving, validating and fine-tuning need nothing
// new.
#pragma once

#include "daemon/train/folder_claim.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

struct HeadResult {
  report::HeadFit fit;
  // The validation of step 0 takes these from the cached features, and skips the backbone.
  report::ScoredSamples validation;
};

// This says why the features or the fit would be too large, or returns "".
std::string why_head_is_too_large(const Workload& workload);

// This collective gives every worker the fitted head. It throws SharedError.
HeadResult fit_workers_head(const Workload& workload, Worker& worker, const FolderClaim& claim,
                            Exchange& exchange);

// This collective gives every worker the `scored` of worker `root`.
report::ScoredSamples broadcast_scored(Exchange& exchange, int root,
                                       const report::ScoredSamples& scored);

}  // namespace trainerd::train
