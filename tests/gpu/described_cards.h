// NVIDIA's own cuDNN can plan for a card that is only described to it. These are three such cards.
#pragma once

#include <fmt/core.h>

#include "kernels/cuda/conv_engines.h"

namespace trainerd::inline kernels::cuda {

struct DescribedCard {
  const char* name;
  int capability;
  int multiprocessors;
  int shared_bytes_per_block;
  int blocks_per_multiprocessor;
  int threads_per_multiprocessor;
  Index l2_mebibytes;
  Index gigabytes;

  PlanTarget target() const {
    const std::string json = fmt::format(
        R"({{"deviceVer":{},"multiProcessorCount":{},"warpSize":32,"maxSharedMemoryPerBlock":49152,
        "maxSharedMemoryPerBlockOptin":{},"reservedSharedMemoryPerBlock":{},
        "maxRegistersPerSM":65536,"maxCtasPerSM":{},"maxThreadsPerBlock":1024,"maxThreadsPerSM":{},
        "regsPerBlock":65536,"maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],
        "pciDeviceId":0,"isTccDriver":0,"supportCoopLaunch":1,"smClockRateKHz":1980000,
        "memClockRateKHz":2619000,"l2CacheSize":{},"deviceName":"{}","driverVer":13000,
        "cudaDeviceId":0,"totalGlobalMem":{}}})",
        10 * capability, multiprocessors, shared_bytes_per_block, capability >= 80 ? 1024 : 0,
        blocks_per_multiprocessor, threads_per_multiprocessor, l2_mebibytes << 20, name,
        gigabytes * 1'000'000'000);
    const Descriptor card = Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                                .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                     std::ssize(json), json.data())
                                .finalize();
    return {nullptr, [=](Descriptor& descriptor, cudnnBackendDescriptorType_t type) {
              if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
                descriptor.set_part(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, card);
              } else if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
                descriptor.set_part(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, card);
              }
            }};
  }
};

constexpr DescribedCard kH100{"H100", 90, 132, 232'448, 32, 2048, 50, 85};
constexpr DescribedCard kRtx4090{"RTX 4090", 89, 128, 101'376, 24, 1536, 72, 25};
constexpr DescribedCard kT4{"T4", 75, 40, 65'536, 16, 1024, 4, 16};

}  // namespace trainerd::inline kernels::cuda
