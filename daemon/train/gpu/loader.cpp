#include <dlfcn.h>

#include "base/checksum.h"
#include "base/host.h"
#include "base/version.h"
#include "daemon/train/gpu/libraries.h"
#include "daemon/train/gpu/plugin.h"

namespace trainerd::train {
namespace {

struct CudaRelease {
  int cuda;
  int min_driver;
  int min_capability;
};
constexpr std::array<CudaRelease, 2> kReleases{{{13, 580, 75}, {12, 525, 60}}};

constexpr const char* kCudnn = "libcudnn.so.9";
// cuDNN 9.11 dropped the cards before Turing.
constexpr int kTuring = 75;
constexpr int kFirstCudnnForTuringOnly = 91'100;
constexpr int kMinNccl = 21'400;  // It introduced non-blocking communicators.
constexpr int kFirstNcclWithSafeAbort = 22'602;

std::string dotted(int version) {
  return fmt::format("{}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

// A build has the plug-in beside the program, and a bundle has it in ../lib.
std::optional<Path> plugin_file(const CudaRelease& release) {
  std::error_code ignored;
  const Path folder = Path(own_program()).parent_path();
  for (const Path& place : {folder, folder.parent_path() / "lib"}) {
    Path file = place / fmt::format("libtrainerd-cuda{}.so", release.cuda);
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return std::nullopt;
}

std::optional<std::string> why_unfit(const CudaRelease& release, const Driver& driver,
                                     const Card& card) {
  if (card.capability < release.min_capability) {
    return fmt::format("the {} is sm_{}, but CUDA {} needs sm_{} or later here", card.name,
                       card.capability, release.cuda, release.min_capability);
  }
  if (driver.cuda_version / 1000 >= release.cuda) return std::nullopt;
  return fmt::format("NVIDIA's driver is for CUDA {}.{}, but CUDA {} needs driver {} or later",
                     driver.cuda_version / 1000, driver.cuda_version % 1000 / 10, release.cuda,
                     release.min_driver);
}

std::string how_to_install(const CudaRelease& release, const Card& card) {
  return fmt::format(
      "Without root, `pip install 'nvidia-cudnn-cu{0}{1}' nvidia-nccl-cu{0}` gets all that it "
      "takes",
      release.cuda, card.capability < kTuring ? "<9.11" : "<10");
}

[[noreturn]] void refuse_as_missing(const std::string& library, const LibraryFinder& finder,
                                    const std::string& remedy) {
  const std::string finding = finder.load_error().empty()
                                  ? fmt::format("is not in {}", LibraryFinder::kPlaces)
                                  : fmt::format("does not load ({})", finder.load_error());
  throw BadInput("{} has a GPU and its driver, but {} {}. {}", host_name(), library, finding,
                 remedy);
}

void check_versions(const GpuPlugin::Versions& found, const Card& card, const std::string& remedy) {
  std::string fault;
  if (found.cudnns_cuda / 10'000 != found.cuda / 10'000) {
    fault = fmt::format("the cuDNN that was found is for CUDA {}, not {}",
                        found.cudnns_cuda / 10'000, found.cuda / 10'000);
  } else if (card.capability < kTuring && found.cudnn >= kFirstCudnnForTuringOnly) {
    fault = fmt::format("cuDNN {} was found, but the {} needs 9.10 or earlier", dotted(found.cudnn),
                        card.name);
  } else if (found.nccl < kMinNccl) {
    fault = fmt::format("NCCL {} was found, but {} or later is needed", dotted(found.nccl),
                        dotted(kMinNccl));
  }
  if (fault.empty()) return;
  throw BadInput("{}. {}. Then put their lib folders first in LD_LIBRARY_PATH", fault, remedy);
}

LoadedPlugin open_plugin(const Path& file, const Card& card, const std::string& remedy) {
  void* handle = dlopen(file.c_str(), RTLD_NOW);
  if (handle == nullptr) throw BadInput("cannot load the GPU plug-in: {}. {}", dlerror(), remedy);
  const auto entry =
      reinterpret_cast<decltype(&trainerd_gpu_plugin)>(dlsym(handle, "trainerd_gpu_plugin"));
  const GpuPlugin* plugin = entry != nullptr ? entry(kVersion) : nullptr;
  if (plugin == nullptr) {
    throw BadInput("{} is not from trainerd {}. Build or unpack it again", file.string(), kVersion);
  }
  const GpuPlugin::Versions versions = plugin->versions();
  check_versions(versions, card, remedy);
  return {plugin,
          fmt::format("plug-in {:08x}, CUDA {}, cuDNN {}, cuBLAS {}", crc32c_of_file(file),
                      dotted(versions.cuda), dotted(versions.cudnn), dotted(versions.cublas))};
}

// Returns null unless the library is already loaded and has the function.
template <class Function>
Function* function_in(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  return handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

// NVRTC gives cuDNN a few more engines. It opens its builtins by name alone, so they are preloaded.
void load_runtime_compiler(LibraryFinder& finder, const CudaRelease& release) {
  const std::string library = fmt::format("libnvrtc.so.{}", release.cuda);
  if (!finder.load(library)) return;
  const auto version = function_in<int(int*, int*)>(library, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  if (version == nullptr || version(&major, &minor) != 0) return;
  finder.load(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
}

// Returns the releases whose plug-in exists and could run here, newest first.
std::vector<CudaRelease> usable_releases(const Driver& driver, const Card& card) {
  std::vector<CudaRelease> usable;
  std::string obstacle = "this trainerd was built with no GPU plug-in";
  for (const CudaRelease& release : kReleases) {
    if (!plugin_file(release)) continue;
    const std::optional<std::string> unfit = why_unfit(release, driver, card);
    if (!unfit) usable.push_back(release);
    obstacle = unfit.value_or(obstacle);
  }
  if (!usable.empty()) return usable;
  for (const CudaRelease& release : kReleases) {
    if (why_unfit(release, driver, card)) continue;
    throw BadInput(
        "{0}. A plug-in for CUDA {1} would do: in a checkout, `scripts/setup cuda{1}` "
        "builds it without root",
        obstacle, release.cuda);
  }
  throw BadInput("{}", why_unfit(kReleases.back(), driver, card).value_or(obstacle));
}

}  // namespace

LoadedPlugin load_gpu_plugin(const Driver& driver, const Card& card) {
  std::vector<CudaRelease> usable = usable_releases(driver, card);
  LibraryFinder finder;
  // All builds of cuDNN 9 have one file name, and a loaded one cannot be replaced. So among several
  // plug-ins the first cuDNN found decides. Otherwise cuBLAS picks the installation to search
  // first.
  if (usable.size() > 1 && finder.load(kCudnn)) {
    const auto cuda_version = function_in<std::size_t()>(kCudnn, "cudnnGetCudartVersion");
    const int cuda = cuda_version != nullptr ? static_cast<int>(cuda_version() / 1000) : 0;
    std::stable_partition(usable.begin(), usable.end(),
                          [&](const CudaRelease& g) { return g.cuda == cuda; });
  }
  const auto blas_of = [](int cuda) { return fmt::format("libcublasLt.so.{}", cuda); };
  for (const CudaRelease& release : usable) {
    if (!finder.load(blas_of(release.cuda))) continue;
    const std::string remedy = how_to_install(release, card);
    for (const char* library : {kCudnn, "libnccl.so.2"}) {
      if (!finder.load(library)) refuse_as_missing(library, finder, remedy);
    }
    load_runtime_compiler(finder, release);
    return open_plugin(plugin_file(release).value_or(Path()), card, remedy);
  }
  refuse_as_missing(blas_of(usable.front().cuda), finder, how_to_install(usable.front(), card));
}

std::optional<std::string> nccl_version_warning(int version) {
  if (version >= kFirstNcclWithSafeAbort) return std::nullopt;
  return fmt::format(
      "NCCL {} can hang when it is aborted, so a lost worker or a failed link may end the job. "
      "NCCL {} fixes that",
      dotted(version), dotted(kFirstNcclWithSafeAbort));
}

}  // namespace trainerd::train
