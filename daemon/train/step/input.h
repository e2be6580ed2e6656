// An InputPipeline loads one worker's slices, in the order in which the worker computes them.
#pragma once

#include "daemon/train/step/frozen_input.h"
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

  // From now on `load_frozen` gives the slices, in place of `load`.
  void use(FrozenOutputs outputs);
  const FrozenOutputs* frozen_outputs() const { return frozen_outputs_.get(); }
  void load_frozen(std::span<float> values, std::span<Target> targets);

 private:
  // One of the two is set while a split is being read.
  struct Source {
    std::unique_ptr<Loader> images;
    std::unique_ptr<FrozenInput> frozen;

    bool is_open() const { return images || frozen; }
  };

  Source open(const SharedDataset& split, BatchSampler sampler, LoaderOptions options) const;
  const Source& current() const { return validation_.is_open() ? validation_ : training_; }

  Workload workload_;
  SliceShare share_;
  DeviceDecoder device_decoder_;
  std::unique_ptr<const FrozenOutputs> frozen_outputs_;
  Source training_;
  Source validation_;
  Position next_;
  std::optional<Error> error_;
};

}  // namespace trainerd::train
