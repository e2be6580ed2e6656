#pragma once

#include "daemon/job/settings.h"
#include "data/classes.h"
#include "models/weights.h"

namespace trainerd {

// What some weights say of themselves.
struct WeightFacts {
  // The model, and how to feed it.
  Settings settings;
  ClassMap classes;            // Empty where they do not say.
  std::optional<Shape> input;  // Likewise.
  bool is_pretrained = false;  // On ImageNet, by another program.

  static WeightFacts of(const Metadata& metadata);
  // Beside what write_weights adds itself.
  Metadata as_metadata() const;
  // With the flags that make their input.
  Settings with_input() const;
  // Fills in what `given` leaves open for a run that starts from them.
  Settings under(const Settings& given) const;
};

// Trained weights, wherever a user may point: a safetensors file of ours or of PyTorch's, a
// checkpoint, a train folder, a pass of Paddle's, or a name on the Hugging Face Hub.
class WeightSource {
 public:
  // From --init_weights and --checkpoint. Throws BadInput, and Failure for a download.
  explicit WeightSource(const Settings& given);

  const Path& path() const { return path_; }
  const WeightFacts& facts() const { return facts_; }
  // The outputs of the model's last layer in these weights. Throws BadInput.
  Index classes_for(const Model& model) const;

  // Throws BadInput.
  void read(const Model& model, std::span<float> state, Head head);

 private:
  void open_folder(const std::string& wanted);
  void open_file(const Settings& given);
  void describe_checkpoint();
  void describe_foreign(const Settings& given);

  Path path_;
  WeightFacts facts_;
  std::string if_missing_;
  std::shared_ptr<SafetensorsReader> file_;
};

}  // namespace trainerd
