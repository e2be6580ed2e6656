#include "daemon/train/step/input.h"

#include <limits>

namespace trainerd::train {

void InputPipeline::begin_step(const Position& at) {
  validation_.reset();
  const config::RunConfig& config = workload_.config;
  const Epochs epochs = workload_.epochs();
  if (std::exchange(next_, epochs.after(at)) == at && training_) return;
  const Index last_step =
      config.has_length() ? config.last_step(epochs, at) : std::numeric_limits<Index>::max();
  const SharedDataset& data = workload_.data.training;
  LoaderOptions options = config.input.for_training(workload_.data, workload_.loaded_shape);
  options.device_decoder = device_decoder_;
  training_ = std::make_unique<Loader>(
      data, training_sampler(*data, config.global_batch_size, share_, config.seed, at, last_step),
      std::move(options));
}

void InputPipeline::begin_validation() {
  const SharedDataset& data = workload_.data.validation;
  LoaderOptions options = workload_.config.input.for_validation(workload_.loaded_shape);
  options.device_decoder = device_decoder_;
  validation_ =
      std::make_unique<Loader>(data, validation_sampler(*data, share_), std::move(options));
}

void InputPipeline::restart(SliceShare share) {
  share_ = share;
  training_.reset();
  validation_.reset();
}

void InputPipeline::load(Pixels pixels, std::span<Target> targets, InputErrors& input_errors) {
  if (!error_) {
    try {
      const Index count =
          (validation_ ? validation_ : training_)->load(pixels, targets, input_errors.bad);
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
