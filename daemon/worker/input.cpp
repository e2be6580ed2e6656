#include "daemon/worker/input.h"

#include <limits>

namespace trainerd {

Input::Input(const Workload& workload, SliceShare share, Accelerator accelerator)
    : workload_(workload), share_(share), accelerator_(std::move(accelerator)) {}

void Input::begin_step(const Position& at) {
  validation_.reset();
  const Job& job = workload_.job;
  const Epochs epochs = workload_.epochs();
  if (std::exchange(next_, epochs.after(at)) == at && training_) return;
  const Index last_step =
      job.has_length() ? job.last_step(epochs, at) : std::numeric_limits<Index>::max();
  const SharedDataset& data = workload_.data.training;
  LoaderOptions options = job.input.for_training(workload_.data, workload_.loaded_shape);
  options.accelerator = accelerator_;
  training_ = std::make_unique<Loader>(
      data, training_itinerary(*data, job.global_batch_size, share_, job.seed, at, last_step),
      std::move(options));
}

void Input::begin_validation() {
  const SharedDataset& data = workload_.data.validation;
  LoaderOptions options = workload_.job.input.for_validation(workload_.loaded_shape);
  options.accelerator = accelerator_;
  validation_ =
      std::make_unique<Loader>(data, validation_itinerary(*data, share_), std::move(options));
}

void Input::restart(SliceShare share) {
  share_ = share;
  training_.reset();
  validation_.reset();
}

void Input::load(Pixels pixels, std::span<Target> targets, Findings& findings) {
  if (!error_) {
    try {
      const Index count =
          (validation_ ? validation_ : training_)->load(pixels, targets, findings.bad);
      ensure(count == std::ssize(targets), "the itinerary has the worker's slices");
      return;
    } catch (const Error& error) {
      error_ = error;
    }
  }
  findings.error = error_;
  std::fill(targets.begin(), targets.end(), Target::none());
}

}  // namespace trainerd
