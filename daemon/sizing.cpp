#include "daemon/sizing.h"

#include <limits>

#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr double kBenchmarkSeconds = 80;
constexpr double kLongestBenchmarkStepSeconds = 8;
constexpr double kNominalSecondsPerParameter = 2e-9;  // To exchange and update it.

// The same job with another batch size.
class Variant {
 public:
  Variant(const Workload& base, Index batch_size, bool keeps_global_batch)
      : job_(base.job), workload_{job_,          base.model,        base.backend,
                                  base.data,     base.loaded_shape, base.workers,
                                  base.is_on_gpu} {
    job_.batch_size = batch_size;
    if (!keeps_global_batch) job_.global_batch_size = batch_size * base.workers;
  }
  Variant(const Variant&) = delete;
  Variant& operator=(const Variant&) = delete;

  const Workload& workload() const { return workload_; }

 private:
  Job job_;
  Workload workload_;
};

// From the plan of one whole slice. A slice far too large to plan is judged by two small ones.
Index estimate_bytes(const Workload& workload, const MemoryRoom& room) {
  constexpr Index kLargeSlice = 256;
  const Index samples = workload.input_options().most_samples;
  const Mode mode = workload.data.training ? Mode::training : Mode::inference;
  const auto arena = [&](Index count) {
    return make_plan(workload.model, workload.backend, count, mode).arena_bytes;
  };
  if (samples > kLargeSlice) {
    const Index per_sample = (arena(32) - arena(16)) / 16;
    const double bytes = static_cast<double>(per_sample) * static_cast<double>(samples);
    if (bytes > 2 * static_cast<double>(room.bytes)) {
      return workload.memory_bytes(static_cast<Index>(std::min(bytes, 0x1p60)));
    }
  }
  return workload.memory_bytes(arena(samples));
}

bool fits(const Workload& workload, const MemoryRoom& room) {
  return room.holds(estimate_bytes(workload, room));
}

// From 2^31 values in a tensor, cuDNN has no Tensor Core engine that sums in fp32.
Index most_batch_size(const Workload& workload) {
  if (!workload.is_on_gpu) return std::numeric_limits<Index>::max();
  Index largest = 1;
  for (const Shape& shape : workload.model.shapes) {
    largest = std::max(largest, round_up(shape.c, 8) * shape.pixels());
  }
  return std::numeric_limits<std::int32_t>::max() / largest;
}

// On the CPU, the largest power of two that fits with a tenth to spare, since free memory comes and
// goes and planning is slow. On a GPU, the very largest.
Index fitting_batch_size(const Workload& workload, MemoryRoom room) {
  if (!workload.is_on_gpu) room.bytes -= room.bytes / 10;
  // With the global batch kept, this is the worse case: slices may have to be added up.
  const auto holds = [&](Index size) {
    return size < workload.job.batch_size && size <= most_batch_size(workload) &&
           fits(Variant(workload, size, true).workload(), room);
  };
  Index best = 0;
  for (Index size = 1; holds(size); size *= 2) best = size;
  for (Index more = workload.is_on_gpu ? best / 2 : 0; more > 0; more /= 2) {
    if (holds(best + more)) best += more;
  }
  return best;
}

[[noreturn]] void refuse(const Workload& workload, Index bytes_per_rank, const MemoryRoom& room) {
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
        "--batch_size={} would fit, and --global_batch_size={} keeps the size of "
        "a step",
        size, workload.job.global_batch_size);
  } else if (workload.job.batch_size > 1 && fits(Variant(workload, 1, false).workload(), room)) {
    advice = "--batch_size=1 would fit";
  }
  throw BadInput("{} at batch size {} needs {} of memory, but only {} is {}. {}",
                 workload.model.name, workload.job.batch_size, need, format_bytes(room.bytes),
                 room.where, advice);
}

}  // namespace

Index pick_batch_size(const Workload& open, const MemoryRoom& room, double cores) {
  Index size = open.job.design.batch_size;
  const Index global = open.job.global_batch_size;
  if (global > 0) size = std::min(size, global);
  if (!open.job.is_benchmark() || open.job.deterministic) return size;
  MemoryRoom most_of_room = room;
  most_of_room.bytes -= room.bytes / 5;  // A benchmark should not crowd a shared machine.
  for (; size > 1; size /= 2) {
    const Variant variant(open, size, global > 0);
    const bool is_quick = global > 0 || nominal_step_seconds(variant.workload(), cores) <=
                                            kLongestBenchmarkStepSeconds;
    if (is_quick && fits(variant.workload(), most_of_room)) break;
  }
  return size;
}

Plans plan_within(const Workload& workload, const Position& start, const MemoryRoom& room) {
  Index bytes = estimate_bytes(workload, room);
  if (room.holds(bytes)) {
    if (workload.input_options().most_samples > most_batch_size(workload)) {
      throw BadInput(
          "a GPU takes no tensor of 2^31 values. For {}, --batch_size={} would fit, and "
          "--global_batch_size={} keeps the size of a step",
          workload.model.name, most_batch_size(workload), workload.job.global_batch_size);
    }
    Plans plans = workload.make_plans(start);
    bytes = workload.memory_bytes(arena_bytes(plans));
    if (room.holds(bytes)) return plans;
  }
  refuse(workload, bytes, room);
}

double nominal_step_seconds(const Workload& workload, double cores) {
  const auto samples = static_cast<double>(workload.own_slices() * workload.job.batch_size);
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
  const Job& job = workload.job;
  const Index samples = std::min(job.global_batch_size, workload.data.training->size());
  std::vector<std::string> cures;
  if (places * job.batch_size <= workload.data.training->size()) {
    cures.push_back(fmt::format("--global_batch_size={}", places * job.batch_size));
  }
  if (const Index size = ceil_div(samples, places); ceil_div(samples, size) == places) {
    cures.push_back(fmt::format("--batch_size={}", size));
  }
  return fmt::format(
      "a step's {} cannot be shared evenly by {} workers, which leaves them {}% idle. {}",
      count_of(workload.slices(), "slice"), workload.workers,
      100 * (places - workload.slices()) / places,
      cures.empty() ? "Fewer workers would do as well"
                    : join(cures, " or ") + " would keep all busy");
}

}  // namespace trainerd
