// This header has Origin, which says where a run's first state comes from: a checkpoint, the
// weights of --init_weights, or the seed.
#pragma once

#include "daemon/config/run_request.h"
#include "daemon/store/weight_source.h"
#include "daemon/train/folder_claim.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

struct Origin {
  std::optional<store::SavedRun> saved;  // The run resumes from this checkpoint.
  std::optional<config::WeightsMetadata>
      weights;                                // This describes --init_weights, if they are read.
  std::optional<store::WeightSource> source;  // Only the chief has them open, until it reads them.
  Position start;

  // This is a collective. Only the chief looks at the files, so only it needs to see them.
  static Origin find(const config::RunRequest& request, const Generation& generation,
                     FolderClaim& claim, Exchange& exchange);

  // Throws BadInput if the saved run cannot go on with this config, on this data.
  void check_resumable(const config::RunConfig& config, const Data& data, const std::string& build);
  // This is a collective. It gives every worker the first state, and closes the files.
  void load_into(Worker& worker, const config::RunConfig& config, const ClassMap& classes,
                 const Model& model, Exchange& exchange);
};

// Gives `worker` the state of `saved`, or without one the state of step 0.
void restore(Worker& worker, const std::optional<store::SavedRun>& saved,
             const config::RunConfig& config, const ClassMap& classes, const Model& model);

}  // namespace trainerd::train
