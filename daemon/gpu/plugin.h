#pragma once

#include "comm/reducer.h"
#include "kernels/device.h"

namespace trainerd {

// All that needs NVIDIA's libraries. It is a shared object, one for each major version of CUDA.
class GpuPlugin {
 public:
  // As major * 10'000 + minor * 100 + patch, of what was loaded.
  struct Versions {
    int cuda;
    int cudnn;
    int cudnns_cuda;
    int cublas;
    int nccl;
  };

  virtual ~GpuPlugin() = default;

  virtual Versions versions() const = 0;
  virtual std::unique_ptr<Device> open(const DeviceOptions& options) const = 0;
  // As in comm/nccl_reducer.h. `device` is one that `open` made.
  virtual std::string make_nccl_id() const = 0;
  virtual std::unique_ptr<Reducer> make_nccl_reducer(const Device& device,
                                                     const LinkOptions& options) const = 0;
};

// The plug-in's one symbol. It gives null to a trainerd of another version.
extern "C" const GpuPlugin* trainerd_gpu_plugin(const char* version);

}  // namespace trainerd
