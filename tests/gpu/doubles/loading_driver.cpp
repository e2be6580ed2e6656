// The real cuDNN compiles some of its engines with NVRTC, and a plan is not finished until the
// driver has loaded that code. This stand-in for libcuda.so.1 accepts compiled code, and runs none.

#include <cstring>

namespace {

constexpr int kSuccess = 0;
constexpr int kNoDriver = 34;
constexpr int kInvalidImage = 200;

int give_handle(void** handle) {
  static int anything = 0;
  *handle = &anything;
  return kSuccess;
}

int load(void** handle, const void* image) {
  return std::memcmp(image, "\177ELF", 4) == 0 ? give_handle(handle) : kInvalidImage;
}

}  // namespace

extern "C" {

int cuLibraryLoadData(void** library, const void* image) { return load(library, image); }
int cuLibraryGetKernel(void** kernel) { return give_handle(kernel); }
int cuLibraryUnload() { return kSuccess; }
int cuKernelGetFunction(void** function) { return give_handle(function); }
int cuKernelSetAttribute() { return kSuccess; }
int cuModuleLoadData(void** module, const void* image) { return load(module, image); }
int cuModuleGetFunction(void** function) { return give_handle(function); }
int cuModuleUnload() { return kSuccess; }
int cuFuncSetAttribute() { return kSuccess; }

// cuDNN only insists that these exist.
int cuGetErrorName() { return kNoDriver; }
int cuGetErrorString() { return kNoDriver; }
int cuCtxGetCurrent() { return kNoDriver; }
int cuCtxGetLimit() { return kNoDriver; }
int cuCtxPopCurrent() { return kNoDriver; }
int cuCtxPushCurrent() { return kNoDriver; }
int cuStreamGetCtx() { return kNoDriver; }
int cuDriverGetVersion() { return kNoDriver; }
int cuLinkCreate() { return kNoDriver; }
int cuLinkAddData() { return kNoDriver; }
int cuLinkComplete() { return kNoDriver; }
int cuLinkDestroy() { return kNoDriver; }
int cuLaunchKernel() { return kNoDriver; }
int cuLaunchKernelEx() { return kNoDriver; }
int cuLaunchCooperativeKernel() { return kNoDriver; }
int cuDeviceGetCount() { return kNoDriver; }
int cuDeviceGet() { return kNoDriver; }
int cuLibraryLoadFromFile() { return kNoDriver; }
int cuKernelGetAttribute() { return kNoDriver; }
int cuOccupancyMaxPotentialClusterSize() { return kNoDriver; }

}  // extern "C"
