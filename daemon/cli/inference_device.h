// An InferenceDevice is the CPU or the GPU on which a command runs a trained model.
#pragma once

#include "daemon/config/command_config.h"
#include "daemon/train/gpu/gpu.h"

namespace trainerd::cli {

class InferenceDevice {
 public:
  // Without --precision it computes in fp32, so that every device gives nearly the same outputs.
  explicit InferenceDevice(const config::InferenceConfig& config);

  const Backend& backend() const { return *backend_; }

 private:
  std::optional<train::Gpu> gpu_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace trainerd::cli
