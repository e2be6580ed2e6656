// An InputPipeline loads one worker's slices, in the order in which the worker computes them.
#pragma once

#include "daemon/train/step/workload.h"

namespace trainerd::train {

// Slices may be loaded ahead, so their errors are kept until the step that uses them.
struct InputErrors {
  std::vector<BadSample> bad;
  std::optional<Error> error;

  bool is_empty() const { return bad.empty() && !error; }
  void operator+=(const InputErrors& more) {
    bad.insert(bad.end(), more.bad.begin(), more.bad.end());
    if (!error) error = more.error;
  }
};

class InputPipeline {
 public:
  InputPipeline(const Workload& workload, SliceShare share, DeviceDecoder device_decoder);

  // `load` then gives this step's slices. Any step but the next one restarts the read-ahead.
  void begin_step(const Position& at);
  void begin_validation();
  bool decodes_on_device() const { return device_decoder_ != nullptr; }
  // Drops everything that was read ahead.
  void restart(SliceShare share);

  // After an error it gives empty targets, so that the step reaches the point where all workers can
  // stop together. `on_device` is needed if the pipeline decodes on the device.
  void load(Pixels pixels, std::span<Target> targets, InputErrors& input_errors,
            DeviceSlice* on_device = nullptr);

 private:
  LoaderOptions with_device_decoder(LoaderOptions options) const;

  Workload workload_;
  SliceShare share_;
  DeviceDecoder device_decoder_;
  std::unique_ptr<Loader> training_;
  std::unique_ptr<Loader> validation_;
  Position next_;
  std::optional<Error> error_;
};

}  // namespace trainerd::train
