// A Workload describes what each worker of a job computes, and how much memory that takes. Nothing
// here allocates a tensor, so a job can be sized before it starts.
#pragma once

#include <map>

#include "daemon/config/run_config.h"
#include "daemon/train/step/gradient_reducer.h"
#include "data/image/input_transform.h"
#include "models/task/task.h"

namespace trainerd::train {

// The key of a plan is its mode and its number of samples.
using Plans = std::map<std::pair<Mode, Index>, Plan>;
Index arena_bytes(const Plans& plans);

struct Workload;

// A scheduler is asked for these resources for one worker.
struct HostRequest {
  Index cores;
  Index worker_bytes;
  Index driver_bytes = 0;
};

// A DeviceProfile says what a kind of device costs and what it can take. It needs no open device,
// so a job can also be sized for another host. cpu/engine.cpp and gpu/engine.cpp define the two.
struct DeviceProfile {
  const char* name;           // --device spells it the same way.
  double nominal_cores;       // An ordinary worker is as fast as this many CPU cores.
  double factor_flops;        // It multiplies a dense layer's factors at about this speed.
  bool updates_from_factors;  // Its optimizer takes the factors without multiplying them out.
  Index max_tensor_values;

  // When a job does not fit, these shape the batch size that the error suggests.
  Index spare_memory_percent;
  bool suggests_powers_of_two;

  // These return what one worker allocates on the device and on the host, which for a CPU is the
  // same memory. Neither counts a checkpoint's snapshot.
  Index (*device_bytes)(const Workload& workload, Index arena_bytes);
  Index (*host_bytes)(const Workload& workload, Index arena_bytes);
  HostRequest (*host_request)(const Workload& workload);

  // All-reduces hide behind a backward pass of about this speed. It is 0 for a CPU, whose
  // all-reduces take their time from the same cores.
  double backward_flops = 0;
  // The network's bandwidth is timed with this many bytes, which must outweigh its latency.
  Index network_test_bytes = Index{1} << 20;
};

extern const DeviceProfile kCpuProfile;
extern const DeviceProfile kGpuProfile;

struct Workload {
  const config::RunConfig& config;
  const Model& model;
  const Backend& backend;
  const Data& data;
  ImageShape loaded_shape;
  int workers;
  const DeviceProfile& device;

  Epochs epochs() const { return {data.training->size(), config.global_batch_size}; }
  Index samples_at(const Position& at) const { return epochs().batch_at(at).size(); }
  bool validates_at(const Position& at) const {
    return data.validation && config.validation.is_due(epochs(), at);
  }
  // These count the samples and the slices of a full step, and the slices of its busiest worker.
  Index samples() const {
    return data.training ? std::min(config.global_batch_size, data.training->size()) : 0;
  }
  Index slices() const { return ceil_div(samples(), config.batch_size); }
  Index own_slices() const { return ceil_div(slices(), workers); }

  std::unique_ptr<const Task> make_task() const;
  // Plans every size of slice that a run from `start` will meet.
  Plans make_plans(const Position& start) const;
  InputTransform::Options input_options() const;
  GradientReducer::Options gradient_options() const;

  Index state_bytes() const;
  Index target_bytes() const {
    return data.targets ? std::ssize(data.targets->values) * kFloatBytes : 0;
  }
  Index gradient_bytes() const {
    return GradientReducer::memory_bytes(model, gradient_options()) +
           PowerSgd::memory_bytes(model, config.optimizer.powersgd_rank);
  }
  // Returns the host memory that a worker needs on any kind of device.
  Index common_host_bytes() const;
  Index device_bytes(Index arena_bytes) const { return device.device_bytes(*this, arena_bytes); }
  Index host_bytes(Index arena_bytes) const { return device.host_bytes(*this, arena_bytes); }
};

}  // namespace trainerd::train
