#include "daemon/train/step/input.h"

#include <limits>

#include "base/log.h"

namespace trainerd::train {

InputPipeline::InputPipeline(const Workload& workload, SliceShare share,
                             DeviceDecoder device_decoder)
    : workload_(workload), share_(share), device_decoder_(std::move(device_decoder)) {
  if (workload.config.input.decodes_on_gpu && !workload.data.is_in_memory &&
      workload.loaded_shape.channels != 3) {
    log_warning("nvJPEG decodes no image, because the model's input is not RGB. Use --decode=cpu");
  }
}

void InputPipeline::begin_step(const Position& at) {
  validation_ = {};
  const config::RunConfig& config = workload_.config;
  const Epochs epochs = workload_.epochs();
  if (std::exchange(next_, epochs.after(at)) == at && training_.is_open()) return;
  const Index last_step =
      config.has_length() ? config.last_step(epochs, at) : std::numeric_limits<Index>::max();
  const SharedDataset& data = workload_.data.training;
  training_ = open(
      data, training_sampler(*data, config.global_batch_size, share_, config.seed, at, last_step),
      config.input.for_training(workload_.data, workload_.loaded_shape));
}

void InputPipeline::begin_validation() {
  const SharedDataset& data = workload_.data.validation;
  validation_ = open(data, validation_sampler(*data, share_),
                     workload_.config.input.for_validation(workload_.loaded_shape));
}

InputPipeline::Source InputPipeline::open(const SharedDataset& split, BatchSampler sampler,
                                          LoaderOptions options) const {
  if (frozen_outputs_)
    return {nullptr, std::make_unique<FrozenInput>(*split, *frozen_outputs_, std::move(sampler),
                                                   std::move(options))};
  options.device_decoder = device_decoder_;
  options.is_deterministic = workload_.config.deterministic;
  return {std::make_unique<Loader>(split, std::move(sampler), std::move(options)), nullptr};
}

void InputPipeline::restart(SliceShare share) {
  share_ = share;
  training_ = {};
  validation_ = {};
}

void InputPipeline::use(FrozenOutputs outputs) {
  restart(share_);
  frozen_outputs_ = std::make_unique<FrozenOutputs>(std::move(outputs));
}

void InputPipeline::load_frozen(std::span<float> values, std::span<Target> targets) {
  current().frozen->load(values, targets);
}

void InputPipeline::load(Pixels pixels, std::span<Target> targets, InputErrors& input_errors,
                         DeviceSlice* on_device) {
  if (!error_) {
    try {
      const Index count = current().images->load(pixels, targets, input_errors.bad, on_device);
      ensure(count == std::ssize(targets), "the sampler gives the worker's slices");
      return;
    } catch (const Error& error) {
      error_ = error;
    }
  }
  input_errors.error = error_;
  std::fill(targets.begin(), targets.end(), Target::none());
}

}  // namespace trainerd::train
