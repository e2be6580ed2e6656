#include "daemon/train/gpu/gpu.h"

#include "base/checksum.h"
#include "base/console.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "kernels/check/device_suite.h"

namespace trainerd::train {
namespace {

// Returns an empty path if no folder can be made. The checks and autotuning then run every time.
Path cache_folder_for(const std::string& key) {
  const Path cache = cache_folder();
  if (cache.empty()) return {};
  const Path folder = cache / "gpu" / fmt::format("{:08x}", crc32c(bytes_of(key)));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  return error ? Path() : folder;
}

}  // namespace

bool wants_gpu(config::DeviceChoice device) {
  return device == config::DeviceChoice::gpu ||
         (device == config::DeviceChoice::automatic && has_nvidia_device());
}

bool has_precision(int capability, Precision precision) {
  return (precision != Precision::bf16 && precision != Precision::tf32) || capability >= 80;
}

Precision fastest_precision(int capability) {
  if (has_precision(capability, Precision::bf16)) return Precision::bf16;
  return capability >= 70 ? Precision::fp16 : Precision::fp32;
}

Gpu::Gpu(int local_rank) try
    : driver_(Driver::ask()),
      ordinal_(local_rank % static_cast<int>(driver_.cards.size())),
      plugin_(load_gpu_plugin(driver_, card())) {
} catch (const BadInput& error) {
  throw BadInput("{}. --device=cpu trains without a GPU", error.what());
}

DeviceOptions Gpu::options(Precision precision, bool deterministic) const {
  const std::string name =
      fmt::format("{} (sm_{}, {})", card().name, card().capability, plugin_.description);
  return {ordinal_, name, precision, deterministic,
          cache_folder_for(fmt::format("{} {}", name, driver_.cuda_version))};
}

std::unique_ptr<Device> Gpu::open(Precision precision, bool deterministic,
                                  bool tries_candidates) const {
  DeviceOptions wanted = options(precision, deterministic);
  wanted.tries_candidates = tries_candidates;
  const Path mark = Path(wanted.cache) / fmt::format("checked-{}", name_of(precision));
  if (wanted.cache.empty() || read_text_if_readable(mark) != wanted.name) {
    log_info(fmt::format("comparing the kernels with the reference on the {}", card().name));
    if (std::vector<std::string> mismatches = check(precision); !mismatches.empty()) {
      constexpr Index kMaxShown = 3;
      if (const Index hidden = std::ssize(mismatches) - kMaxShown; hidden > 0) {
        mismatches.resize(kMaxShown);
        mismatches.push_back(fmt::format("and {} more", hidden));
      }
      throw Failure(
          "the {} on {} gets wrong results in {}, so nothing was trained: {}. Try another "
          "--precision or cuDNN, or --device=cpu",
          wanted.name, host_name(), name_of(precision), join(mismatches, "; "));
    }
    try {
      if (!wanted.cache.empty()) write_atomically(mark, wanted.name);
    } catch (const Failure&) {
      // Another rank was quicker, or the folder is full. At worst the check is done again.
    }
  }
  return plugin().open(wanted);
}

std::vector<std::string> Gpu::check(Precision precision) const {
  DeviceOptions uncached = options(precision, false);
  uncached.cache.clear();
  return device_mismatches(*plugin().open(uncached), precision);
}

void check_gpu(std::optional<Precision> asked, int local_rank) {
  const Gpu gpu(local_rank);
  Index faults = 0;
  for (const Precision precision : kPrecisions) {
    if (asked ? asked != precision : !has_precision(gpu.card().capability, precision)) continue;
    const std::vector<std::string> mismatches = gpu.check(precision);
    for (const std::string& mismatch : mismatches) print_now(mismatch + "\n");
    print_now(fmt::format("{} in {}: {}\n", gpu.card().name, name_of(precision),
                          mismatches.empty() ? "all kernels agree with the reference" : "FAILED"));
    faults += std::ssize(mismatches);
  }
  if (faults > 0) throw Failure("the GPU got {} wrong", count_of(faults, "result"));
}

}  // namespace trainerd::train
