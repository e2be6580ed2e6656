// The settings that concern trained weights: which weights the user asks for, and what a weights
// file records about its model, its input and its classes.
#pragma once

#include "daemon/config/settings.h"
#include "data/discovery/classes.h"
#include "models/io/weights.h"

namespace trainerd::config {

constexpr Index kImageNetClasses = 1000;

struct WeightsRequest {
  static WeightsRequest from(const Settings& given);

  Path path;               // A file, a folder, or "hf:" and a name on the Hugging Face Hub.
  std::string checkpoint;  // "latest", "best" or empty.
  std::string model;       // The model to assume if the file names none.
  std::string missing_parameter_strategy;  // Only Paddle's pass folders use it.
  std::string key{};                       // It chooses among the state dicts of a PyTorch file.
  Settings given{};  // Whatever these flags say about the input does not have to be assumed.

  bool states_scaling() const { return given.has("input_mean"); }
  ImageSize image_size() const { return ImageSize::parse(given.text("image_size")); }
};

struct WeightsMetadata {
  Settings settings;             // The model and its preprocessing.
  ClassMap classes{};            // Empty if the file does not record them.
  std::optional<Shape> input{};  // Likewise.
  bool is_pretrained = false;    // Another program trained the weights, on photographs.

  // These read the metadata of a weights file, and that of a verified checkpoint. They throw
  // BadInput.
  static WeightsMetadata from(const Metadata& metadata);
  static WeightsMetadata from_checkpoint(const Metadata& metadata);
  // The result leaves out the entries that write_weights adds itself.
  Metadata to_metadata() const;

  std::string model() const;
  bool states_scaling() const { return settings.has("input_mean"); }
  ImageSize image_size() const { return ImageSize::parse(settings.text("image_size")); }
  void set_model(std::string_view name);
  // Adds --model_args, except for the keys that the weights have already.
  void add_model_args(const std::string& args);
  // Marks the weights of a zoo model as pretrained. Returns those of the flags in `preprocessing`
  // that were neither known nor given, and are now assumed.
  Settings assume_pretrained(const Settings& preprocessing, const Settings& given);
  // Returns the classes by which --eval matches the data's labels, or none to match them in order.
  ClassMap classes_to_match() const;

  // Returns `settings` together with the flags that produce `input`.
  Settings settings_with_input() const;
  // Returns `given` with its gaps filled in, for a run that starts from these weights.
  Settings as_defaults_for(const Settings& given) const;
  // Returns how pretrained weights crop a photograph for validation, as flags.
  Settings pretrained_cropping() const;
};

// This text differs for networks that compute differently from the same tensors.
std::string describe_network(const Settings& settings);

// Weights and checkpoints store their class map in this form. An absent map reads as an empty one.
Metadata metadata_of(const ClassMap& classes);
ClassMap classes_in(const Metadata& metadata);

}  // namespace trainerd::config
