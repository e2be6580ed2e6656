#include "daemon/train/sizing.h"

#include <limits>

#include "base/error.h"
#include "base/text.h"

namespace trainerd::train {
namespace {

constexpr double kBenchmarkSeconds = 80;
constexpr double kLongestBenchmarkStepSeconds = 8;
constexpr double kNominalSecondsPerParameter = 2e-9;  // This covers its exchange and update.

// Calls `ask` with the same job at another batch size.
bool with_batch_size(const Workload& base, Index size, bool keeps_global_batch,
                     const std::function<bool(const Workload&)>& ask) {
  config::RunConfig config = base.config;
  config.batch_size = size;
  if (!keeps_global_batch) config.global_batch_size = size * base.workers;
  return ask(
      {config, base.model, base.backend, base.data, base.loaded_shape, base.workers, base.device});
}

// This plans one full slice. If that is far too large to plan, it extrapolates from two small ones.
Index estimate_bytes(const Workload& workload, const launch::MemoryBudget& room) {
  constexpr Index kLargeSlice = 256;
  const Index samples = workload.input_options().max_samples;
  const Mode mode = workload.data.training ? Mode::training : Mode::inference;
  const auto arena = [&](Index count) {
    return make_plan(workload.model, workload.backend, count, mode).arena_bytes;
  };
  if (samples > kLargeSlice) {
    const Index per_sample = (arena(32) - arena(16)) / 16;
    const double bytes = static_cast<double>(per_sample) * static_cast<double>(samples);
    if (bytes > 2 * static_cast<double>(room.bytes)) {
      return workload.device_bytes(static_cast<Index>(std::min(bytes, 0x1p60)));
    }
  }
  return workload.device_bytes(arena(samples));
}

auto fits_in(const launch::MemoryBudget& room) {
  return [room](const Workload& workload) { return room.holds(estimate_bytes(workload, room)); };
}

Index max_batch_size(const Workload& workload) {
  Index largest = 1;
  for (const Shape& shape : workload.model.shapes) {
    largest = std::max(largest, round_up(shape.c, 8) * shape.pixels());
  }
  return workload.device.max_tensor_values / largest;
}

// Returns the largest smaller batch size that fits, or 0 if none does.
Index fitting_batch_size(const Workload& workload, launch::MemoryBudget room) {
  room.bytes -= room.bytes * workload.device.spare_memory_percent / 100;
  // Keeping the global batch is the worse case, because the gradients of slices must be added up.
  const auto holds = [&](Index size) {
    return size < workload.config.batch_size && size <= max_batch_size(workload) &&
           with_batch_size(workload, size, true, fits_in(room));
  };
  Index best = 0;
  for (Index size = 1; holds(size); size *= 2) best = size;
  for (Index more = workload.device.suggests_powers_of_two ? 0 : best / 2; more > 0; more /= 2) {
    if (holds(best + more)) best += more;
  }
  return best;
}

[[noreturn]] void refuse(const Workload& workload, Index bytes_per_rank,
                         const launch::MemoryBudget& room) {
  std::string need = format_bytes(bytes_per_rank);
  if (room.ranks > 1) {
    const Index most = std::numeric_limits<Index>::max() / room.ranks;
    need = fmt::format("{} ({} for each of {} ranks)",
                       format_bytes(std::min(bytes_per_rank, most) * room.ranks), need, room.ranks);
  }
  std::string advice = "Not even --batch_size=1 would fit: it takes more memory";
  if (room.ranks > 1) advice += ", or fewer ranks on a host";
  if (const Index size = fitting_batch_size(workload, room); size > 0) {
    advice = fmt::format(
        "--batch_size={} would fit, and --global_batch_size={} keeps the size of a step", size,
        workload.config.global_batch_size);
  } else if (workload.config.batch_size > 1 && with_batch_size(workload, 1, false, fits_in(room))) {
    advice = "--batch_size=1 would fit";
  }
  throw BadInput("{} at batch size {} needs {} of memory, but only {} is {}. {}",
                 workload.model.name, workload.config.batch_size, need, format_bytes(room.bytes),
                 room.where, advice);
}

}  // namespace

Index pick_batch_size(const Workload& workload, const launch::MemoryBudget& room, double cores) {
  Index size = workload.config.model_spec.batch_size;
  const Index global = workload.config.global_batch_size;
  if (global > 0) size = std::min(size, global);
  if (!workload.config.is_benchmark() || workload.config.deterministic) return size;
  launch::MemoryBudget most_of_room = room;
  most_of_room.bytes -= room.bytes / 5;  // A benchmark should not crowd a shared machine.
  const auto suits = [&](const Workload& variant) {
    return (global > 0 || nominal_step_seconds(variant, cores) <= kLongestBenchmarkStepSeconds) &&
           fits_in(most_of_room)(variant);
  };
  while (size > 1 && !with_batch_size(workload, size, global > 0, suits)) size /= 2;
  return size;
}

Plans plan_within(const Workload& workload, const Position& start,
                  const launch::MemoryBudget& room) {
  Index bytes = estimate_bytes(workload, room);
  if (room.holds(bytes)) {
    if (workload.input_options().max_samples > max_batch_size(workload)) {
      throw BadInput(
          "a GPU takes no tensor of 2^31 values. For {}, --batch_size={} would fit, and "
          "--global_batch_size={} keeps the size of a step",
          workload.model.name, max_batch_size(workload), workload.config.global_batch_size);
    }
    Plans plans = workload.make_plans(start);
    bytes = workload.device_bytes(arena_bytes(plans));
    if (room.holds(bytes)) return plans;
  }
  refuse(workload, bytes, room);
}

double nominal_step_seconds(const Workload& workload, double cores) {
  const auto samples = static_cast<double>(workload.own_slices() * workload.config.batch_size);
  const auto parameters = static_cast<double>(workload.model.learned_size);
  return (samples * workload.model.training_flops() / kNominalFlopsPerCore +
          parameters * kNominalSecondsPerParameter) /
         cores;
}

BenchmarkLength pick_benchmark_length(double step_seconds) {
  const auto total = static_cast<Index>(std::clamp(kBenchmarkSeconds / step_seconds, 2.0, 110.0));
  const Index warmup = std::max<Index>(total / 11, 1);
  return {warmup, total - warmup};
}

std::optional<std::string> imbalance_notice(const Workload& workload) {
  const Index places = workload.own_slices() * workload.workers;
  if (places == workload.slices()) return std::nullopt;
  const config::RunConfig& config = workload.config;
  const Index samples = workload.samples();
  std::vector<std::string> remedies;
  if (places * config.batch_size <= workload.data.training->size()) {
    remedies.push_back(fmt::format("--global_batch_size={}", places * config.batch_size));
  }
  if (const Index size = ceil_div(samples, places); ceil_div(samples, size) == places) {
    remedies.push_back(fmt::format("--batch_size={}", size));
  }
  return fmt::format(
      "a step's {} cannot be shared evenly by {} workers, which leaves them {}% idle. {}",
      count_of(workload.slices(), "slice"), workload.workers,
      100 * (places - workload.slices()) / places,
      remedies.empty() ? "Fewer workers would do as well"
                       : join(remedies, " or ") + " would keep all busy");
}

}  // namespace trainerd::train
