#include "daemon/gpu/loader.h"

#include <dlfcn.h>

#include "base/checksum.h"
#include "base/host.h"
#include "base/version.h"
#include "daemon/gpu/libraries.h"

namespace trainerd {
namespace {

struct Generation {
  int cuda;
  int least_driver;
  int least_capability;
};
constexpr std::array<Generation, 2> kGenerations{{{13, 580, 75}, {12, 525, 60}}};

constexpr const char* kCudnn = "libcudnn.so.9";
// cuDNN 9.11 dropped the cards before Turing.
constexpr int kTuring = 75;
constexpr int kFirstCudnnForTuringOnly = 91'100;
constexpr int kLeastNccl = 21'400;  // The first with non-blocking communicators.

std::string dotted(int version) {
  return fmt::format("{}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

// Beside the program in a build, and in ../lib in a bundle.
std::optional<Path> plugin_file(const Generation& generation) {
  std::error_code ignored;
  const Path folder = Path(own_program()).parent_path();
  for (const Path& place : {folder, folder.parent_path() / "lib"}) {
    Path file = place / fmt::format("libtrainerd-cuda{}.so", generation.cuda);
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return std::nullopt;
}

std::optional<std::string> why_unfit(const Generation& generation, const Driver& driver,
                                     const Card& card) {
  if (card.capability < generation.least_capability) {
    return fmt::format("the {} is sm_{}, but CUDA {} needs sm_{} or later here", card.name,
                       card.capability, generation.cuda, generation.least_capability);
  }
  if (driver.cuda_version / 1000 >= generation.cuda) return std::nullopt;
  return fmt::format("NVIDIA's driver is for CUDA {}.{}, but CUDA {} needs driver {} or later",
                     driver.cuda_version / 1000, driver.cuda_version % 1000 / 10, generation.cuda,
                     generation.least_driver);
}

std::string how_to_install(const Generation& generation, const Card& card) {
  return fmt::format(
      "Without root, `pip install 'nvidia-cudnn-cu{0}{1}' nvidia-nccl-cu{0}` gets all that it "
      "takes",
      generation.cuda, card.capability < kTuring ? "<9.11" : "<10");
}

[[noreturn]] void refuse_as_missing(const std::string& library, const LibraryFinder& finder,
                                    const std::string& remedy) {
  const std::string finding = finder.trouble().empty()
                                  ? fmt::format("is not in {}", LibraryFinder::places())
                                  : fmt::format("does not load ({})", finder.trouble());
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
  } else if (found.nccl < kLeastNccl) {
    fault = fmt::format("NCCL {} was found, but {} or later is needed", dotted(found.nccl),
                        dotted(kLeastNccl));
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

// Null unless that library is loaded and has it.
template <class Function>
Function* function_in(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  return handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

// With it cuDNN has a few more engines. It asks for its other half by name alone.
void load_runtime_compiler(LibraryFinder& finder, const Generation& generation) {
  const std::string library = fmt::format("libnvrtc.so.{}", generation.cuda);
  if (!finder.load(library)) return;
  const auto version = function_in<int(int*, int*)>(library, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  if (version == nullptr || version(&major, &minor) != 0) return;
  finder.load(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
}

// Of the plug-ins that are there, those that could run, newest first.
std::vector<Generation> usable_generations(const Driver& driver, const Card& card) {
  std::vector<Generation> usable;
  std::string obstacle = "this trainerd was built with no GPU plug-in";
  for (const Generation& generation : kGenerations) {
    if (!plugin_file(generation)) continue;
    const std::optional<std::string> unfit = why_unfit(generation, driver, card);
    if (!unfit) usable.push_back(generation);
    obstacle = unfit.value_or(obstacle);
  }
  if (!usable.empty()) return usable;
  for (const Generation& generation : kGenerations) {
    if (why_unfit(generation, driver, card)) continue;
    throw BadInput(
        "{0}. A plug-in for CUDA {1} would do: in a checkout, `scripts/setup cuda{1}` "
        "builds it without root",
        obstacle, generation.cuda);
  }
  throw BadInput("{}", why_unfit(kGenerations.back(), driver, card).value_or(obstacle));
}

}  // namespace

LoadedPlugin load_gpu_plugin(const Driver& driver, const Card& card) {
  std::vector<Generation> usable = usable_generations(driver, card);
  LibraryFinder finder;
  // Every cuDNN 9 has one name, and a loaded one cannot be exchanged. So with a choice of plug-ins
  // the first cuDNN decides, and without one cuBLAS leads the way to a cuDNN that fits.
  if (usable.size() > 1 && finder.load(kCudnn)) {
    const auto cuda_version = function_in<std::size_t()>(kCudnn, "cudnnGetCudartVersion");
    const int cuda = cuda_version != nullptr ? static_cast<int>(cuda_version() / 1000) : 0;
    std::stable_partition(usable.begin(), usable.end(),
                          [&](const Generation& g) { return g.cuda == cuda; });
  }
  const auto blas_of = [](int cuda) { return fmt::format("libcublasLt.so.{}", cuda); };
  for (const Generation& generation : usable) {
    if (!finder.load(blas_of(generation.cuda))) continue;
    const std::string remedy = how_to_install(generation, card);
    for (const char* library : {kCudnn, "libnccl.so.2"}) {
      if (!finder.load(library)) refuse_as_missing(library, finder, remedy);
    }
    load_runtime_compiler(finder, generation);
    return open_plugin(plugin_file(generation).value_or(Path()), card, remedy);
  }
  refuse_as_missing(blas_of(usable.front().cuda), finder, how_to_install(usable.front(), card));
}

}  // namespace trainerd
