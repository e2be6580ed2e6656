// The program links no CUDA library, so that it starts anywhere. All code that needs one is in the
// GPU plug-in, a shared object for each major version of CUDA. loader.cpp picks and loads one.
#pragma once

#include "comm/reducer.h"
#include "daemon/train/gpu/driver.h"
#include "kernels/device.h"

namespace trainerd::train {

class GpuPlugin {
 public:
  // These are the versions of the loaded libraries, as major * 10'000 + minor * 100 + patch.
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
  // comm/nccl/reducer.h describes these two. `device` must come from `open`.
  virtual std::string make_nccl_id() const = 0;
  virtual std::unique_ptr<Reducer> make_nccl_reducer(const Device& device,
                                                     const ReducerOptions& options) const = 0;
};

// This is the plug-in's only symbol. It returns null to a trainerd of another version.
extern "C" const GpuPlugin* trainerd_gpu_plugin(const char* version);

struct LoadedPlugin {
  const GpuPlugin* plugin;
  std::string description;  // It gives the plug-in's checksum and its libraries' versions.
};

// Loads the newest plug-in beside the program that the driver, the card and the installed libraries
// allow. Throws BadInput, which says what is missing and how to get it.
LoadedPlugin load_gpu_plugin(const Driver& driver, const Card& card);

// Returns what a job of several ranks should know about this version of NCCL, if anything.
std::optional<std::string> nccl_version_warning(int version);

}  // namespace trainerd::train
