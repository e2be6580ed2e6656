// Reads trained weights from wherever --init_weights points: a weights file from trainerd or
// PyTorch, a checkpoint, a train folder, an ONNX file, a Paddle pass folder, or a repository of
// timm or transformers, which may be on the Hugging Face Hub.
#pragma once

#include "daemon/config/weights_metadata.h"

namespace trainerd::store {

// All members throw BadInput. The constructor also throws Failure if a download fails.
class WeightSource {
 public:
  explicit WeightSource(const config::WeightsRequest& request);

  const Path& path() const { return path_; }
  const config::WeightsMetadata& metadata() const { return metadata_; }
  // This is a number of classes for which the model can be built, before its tensors are known.
  Index likely_classes() const { return std::max<Index>(metadata_.classes.size(), onnx_classes_); }
  // A backbone such as DINOv2 has none.
  bool has_classifier(const Model& model) const;
  // Returns the number of outputs that the model's last layer has in these weights.
  Index classes_for(const Model& model) const;
  // Another program wrote the weights, or one that is unknown.
  bool is_foreign() const { return is_foreign_; }
  void read(const Model& model, std::span<float> state, Head head);
  // This reads the weights for a run on data with these classes. Unless the head must match, its
  // outputs follow their class names. `is_order_given` says that the user has ordered the classes.
  void read_for(const ClassMap& classes, bool is_order_given, const Model& model,
                std::span<float> state, Head head);

 private:
  void choose_in_train_folder();
  void read_config(const Path& folder);
  void import_onnx();
  void read_metadata();
  void adopt_foreign_weights();
  std::string position_args(const ModelSpec& spec, const Model& model) const;
  void warn_of_assumed_scaling() const;
  Index head_rows(const Model& model) const;
  std::string tensor_prefix(const Model& model) const;
  std::shared_ptr<TensorFile> tensors_for(const Model& model) const;

  config::WeightsRequest request_;
  Path path_;
  config::WeightsMetadata metadata_;
  std::shared_ptr<TensorFile> file_;  // Null for a Paddle pass folder.
  bool has_config_ = false;
  bool is_foreign_ = false;
  Index onnx_classes_ = 1;
};

}  // namespace trainerd::store
