#include "daemon/train/gpu/plugin.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <nccl.h>

#include "base/version.h"
#include "comm/nccl/reducer.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::train {
namespace {

// CUDA counts as major * 1000 + minor * 10.
int from_cuda_form(std::size_t version) { return static_cast<int>(version) * 10; }

class CudaPlugin final : public GpuPlugin {
 public:
  Versions versions() const override {
    int nccl = 0;
    ncclGetVersion(&nccl);
    return {from_cuda_form(CUDART_VERSION), static_cast<int>(cudnnGetVersion()),
            from_cuda_form(cudnnGetCudartVersion()), static_cast<int>(cublasLtGetVersion()), nccl};
  }

  std::unique_ptr<Device> open(const DeviceOptions& options) const override {
    return cuda::make_device(options);
  }

  std::string make_nccl_id() const override { return trainerd::make_nccl_id(); }
  std::unique_ptr<Reducer> make_nccl_reducer(const Device& device,
                                             const ReducerOptions& options) const override {
    return trainerd::make_nccl_reducer(
        static_cast<const cuda::CudaDevice&>(device).stream(), options,
        {cuda::narrow_to_bf16, cuda::add_bf16, cuda::widen_from_bf16});
  }
};

}  // namespace

[[gnu::visibility("default")]] const GpuPlugin* trainerd_gpu_plugin(const char* version) {
  static const CudaPlugin plugin;
  return std::string_view(version) == kVersion ? &plugin : nullptr;
}

}  // namespace trainerd::train
