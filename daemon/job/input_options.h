#pragma once

#include "daemon/job/settings.h"
#include "data/loader.h"
#include "data/open.h"

namespace trainerd {

// The settings that say how data is read and varied. They need no model.
struct InputOptions {
  DataOptions data;
  Augmentation augmentation;
  double centre_share = 1;
  bool balances_classes = false;
  std::optional<Index> most_bad_records;
  Index read_ahead_bytes = 0;
  bool decodes_on_gpu = false;
  std::uint64_t seed = 0;

  static InputOptions from(const Settings& settings);

  LoaderOptions for_training(const Data& opened, ImageShape shape) const;
  LoaderOptions for_validation(ImageShape shape) const;
  Index bad_record_limit(const Data& opened) const;
};

// What suits this data, for the flags that `settings` leaves open: the cropping, the flips and, for
// encoded images, their size and channels. A model takes large images at `natural_side`.
Settings choices_for(const Data& data, const Settings& settings, Index natural_side,
                     Index smallest_side);

// Of the pixels that a loader makes, once those choices are made. Images in memory keep their size.
ImageShape loaded_shape(const Data& data, const Settings& settings, Index smallest_side);

}  // namespace trainerd
