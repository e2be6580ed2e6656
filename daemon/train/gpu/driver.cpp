#include "daemon/train/gpu/driver.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/host.h"

namespace trainerd::train {
namespace {

namespace fs = std::filesystem;

// These parts of the driver's C interface have never changed, so its header is not needed.
constexpr const char* kLibrary = "libcuda.so.1";
constexpr int kNoDevice = 100;
constexpr int kMajorCapability = 75;
constexpr int kMinorCapability = 76;

class DriverLibrary {
 public:
  DriverLibrary() : handle_(dlopen(kLibrary, RTLD_NOW)) {
    if (handle_ != nullptr) return;
    throw BadInput(
        "{} has no NVIDIA driver ({}), and a GPU needs version 525 or later. Only an administrator "
        "can install one. In a container, pass the host's in, as with `apptainer --nv`",
        host_name(), dlerror());
  }

  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    const int status = status_of(function, arguments...);
    if (status == 0) return;
    if (status == kNoDevice) {
      const auto visible = environment("CUDA_VISIBLE_DEVICES");
      throw BadInput(
          "NVIDIA's driver finds no GPU on {}{}. Under SLURM, ask for one with --gres=gpu",
          host_name(), visible ? fmt::format(" with CUDA_VISIBLE_DEVICES='{}'", *visible) : "");
    }
    const char* text = "an unknown error";
    status_of("cuGetErrorString", status, &text);
    throw BadInput("NVIDIA's driver does not work on {}: {} says {} ({}). See if nvidia-smi runs",
                   host_name(), function, text != nullptr ? text : "nothing", status);
  }

 private:
  template <class... Arguments>
  int status_of(const char* function, Arguments... arguments) const {
    void* address = dlsym(handle_, function);
    if (address == nullptr) throw BadInput("NVIDIA's {} has no {}", kLibrary, function);
    return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
  }

  void* handle_;
};

bool is_nvidia_gpu(const Path& pci_device) {
  const auto says = [&](const char* file, const char* start) {
    return read_text_if_readable(pci_device / file).value_or("").starts_with(start);
  };
  return says("vendor", "0x10de") && says("class", "0x03");
}

}  // namespace

Driver Driver::ask() {
  const DriverLibrary library;
  Driver driver;
  int count = 0;
  library.call("cuInit", 0U);
  library.call("cuDriverGetVersion", &driver.cuda_version);
  library.call("cuDeviceGetCount", &count);
  if (count == 0) throw BadInput("NVIDIA's driver finds no GPU on {}", host_name());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    int major = 0;
    int minor = 0;
    std::array<char, 256> name{};
    CardId uuid{};
    library.call("cuDeviceGet", &device, ordinal);
    library.call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
    library.call("cuDeviceGetAttribute", &major, kMajorCapability, device);
    library.call("cuDeviceGetAttribute", &minor, kMinorCapability, device);
    // This gives a MIG slice its card's UUID, and NCCL does not join two slices of a card either.
    library.call("cuDeviceGetUuid", uuid.data(), device);
    driver.cards.push_back({name.data(), 10 * major + minor, uuid});
  }
  return driver;
}

bool has_nvidia_device(const Path& root) {
  std::error_code error;
  if (fs::exists(root / "dev/nvidiactl", error)) return true;
  if (std::ranges::any_of(entries_of(root / "sys/bus/pci/devices"), is_nvidia_gpu)) return true;
  try {
    return !Driver::ask().cards.empty();  // Under WSL only the driver knows.
  } catch (const BadInput&) {
    return false;
  }
}

}  // namespace trainerd::train
