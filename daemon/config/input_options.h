// This header has the typed settings that say how data is read and augmented. They need no built
// model, so `trainerd data` uses them too.
#pragma once

#include "daemon/config/settings.h"
#include "data/discovery/open.h"
#include "data/loading/loader.h"
#include "models/zoo/zoo.h"

namespace trainerd::config {

struct InputOptions {
  DataOptions data;
  Augmentation augmentation;
  double center_crop_fraction = 1;
  CropMode crop_mode = CropMode::center;
  std::optional<Interpolation> interpolation;
  bool balances_classes = false;
  std::optional<Index> max_bad_records;
  Index read_ahead_bytes = 0;
  bool decodes_on_gpu = false;
  std::uint64_t seed = 0;
  std::string crop_name;
  std::string data_name;   // Synthetic data mimics this data set, if one is named.
  bool fake_data = false;  // The run trains on blank images, as mnist_with_summaries.py can.
  std::string mirror;
  ImageSize image_size;      // If it is not set, the data, the weights or the model decide.
  Index image_channels = 0;  // 0 leaves the channels to them too.
  bool names_crop_mode = false;

  static InputOptions from(const Settings& settings);

  // Images in memory are resized as the model takes them in, which is always a bilinear squash. For
  // any other filter or crop, the loader resizes them instead.
  bool keeps_size_of(const Data& opened) const;
  // Returns `shape` with the height and the width of --image_size, if that is set.
  ImageShape resized(ImageShape shape) const;
  // Returns the shape of the images that a loader makes.
  ImageShape loaded_shape(const Data& opened, const ModelSpec& model) const;
  // Returns the model's input for such images. Throws BadInput if --image_size is too small for it.
  Shape model_input(const ModelSpec& model, ImageShape loaded) const;
  // Warns if the centre crop drops most of an image whose width over its height is `aspect_ratio`.
  void warn_if_crop_drops_most(double aspect_ratio, ImageShape loaded) const;
  void warn_if_crop_drops_most(const Data& opened, ImageShape loaded) const;
  // The result is empty if every class has the weight 1.
  std::vector<float> class_weights(const Data& opened) const;
  LoaderOptions for_training(const Data& opened, ImageShape shape) const;
  LoaderOptions for_validation(ImageShape shape) const;
  Index bad_record_limit(const Data& opened) const;
};

// Says whether --crop is one of those that keep the whole image, which validation then does too.
bool crop_keeps_whole_image(const Settings& settings);
// Adds the validation's crop that the given flags imply, so that weights cannot override it.
Settings with_implied_cropping(const Settings& given);

// Returns the defaults that suit this data: the cropping, the flips and, for encoded images, their
// size and channels. Photographs are resized to the model's own input size.
Settings choices_for(const Data& data, const Settings& settings, const ModelSpec& model);

}  // namespace trainerd::config
