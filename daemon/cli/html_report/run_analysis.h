// A RunAnalysis runs a train folder's model on its data, for the parts of the report that show
// images.
#pragma once

#include "daemon/cli/html_report/history.h"
#include "daemon/cli/trained_model.h"
#include "daemon/report/prediction_table.h"
#include "daemon/train/features.h"

namespace trainerd::cli {

struct Picture {
  const SharedDataset& split;
  Index sample;
  std::string caption;  // This is HTML. The file's name follows it.
};

struct RunAnalysis {
  // A Sketch is an image shrunk to a few pixels, with a mean of 0 and a length of 1.
  static constexpr Index kSketchSide = 16;
  static constexpr Index kSketchValues = kSketchSide * kSketchSide;

  struct Split : train::SplitFeatures {
    std::vector<float> sketches{};  // They are in the order of the samples.
  };

  // This throws Error. With `examines_training`, it also takes the training images' features.
  RunAnalysis(const History& run, const config::ReportConfig& config, const DataOptions& options,
              bool examines_training);

  // Each training image gets these from a linear head that was fitted to the other folds.
  LabeledLogits held_out_logits() const;

  // These return HTML, with the images as the model saw them.
  std::string figure(const Picture& picture) const;
  // This shows the scored images with the highest loss, of those for which `is_wrong` holds.
  std::string worst_images(const std::function<bool(Index row)>& is_wrong,
                           const std::function<std::string(Index row)>& caption) const;
  // This names the scored images, as in "28 validation images".
  std::string describe_scored() const;

  TrainedModel trained;
  Data data;
  std::unique_ptr<const Task> task;
  ImageShape shape;
  bool is_other_data = false;
  bool has_frozen_backbone = false;  // The features owe nothing to the labels.
  bool is_out_of_fold = false;       // A cross-validated head has no other images to be scored on.

  SharedDataset scored_split;  // It is null if the data has no validation part.
  report::ScoredSamples scored;

  Split training;
  Split validation;
  std::string why_unexamined;  // If this is not empty, the training split has no features.
};

// These give each task's part of the page.
std::string class_results(const RunAnalysis& run);
std::string tag_results(const RunAnalysis& run);
std::string value_results(const RunAnalysis& run);

// This returns HTML with the labels that are likely wrong and the near-duplicates across the
// splits. It appends them to `csv` too.
constexpr const char* kFaultsHeader = "run,finding,rank,file,label,suggested,similar_file,score\n";
std::string data_faults(const RunAnalysis& run, const std::string& name, std::string& csv);

// This opens data as the report does.
Data open_for_report(DataOptions options);

}  // namespace trainerd::cli
