#include "daemon/cluster/needs.h"

#include <cmath>

#include "daemon/job/design.h"
#include "daemon/job/recipe.h"
#include "daemon/sizing.h"
#include "data/synthetic.h"
#include "kernels/cpu/backend.h"
#include "models/fusion.h"

namespace trainerd {
namespace {

constexpr Index kMib = 1 << 20;
constexpr Index kDecodingCores = 8;  // About what keeps one GPU fed with photographs.
constexpr Index kMostCores = 16;
constexpr double kStepSeconds = 0.5;
constexpr Index kBaseBytes = 256 * kMib;     // The program, its libraries and its sockets.
constexpr Index kDataBytes = 256 * kMib;     // An index, or IDX files.
constexpr Index kDriverBytes = 3072 * kMib;  // CUDA's libraries on the host.

Index with_margin(Index bytes) { return round_up(ceil_div(bytes + bytes / 4, kMib), 128); }

}  // namespace

RoleNeeds RoleNeeds::of(const Settings& given, Index workers, bool is_on_gpu) {
  Job job = Job::from(with_recipe(given).over(Settings::defaults()));
  const Design& entry = job.design;
  if (job.batch_size == 0) job.batch_size = entry.batch_size;
  if (job.global_batch_size == 0) job.global_batch_size = job.batch_size * workers;
  const Index side =
      std::max(job.image_size > 0 ? job.image_size : entry.input.h, entry.smallest_side);
  const ImageShape shape{entry.input.c, side, side};
  const Data data = make_synthetic_data(entry.home_dataset, shape, job.classes, job.seed);
  const std::unique_ptr<HostBackend> backend = make_cpu_backend({1, job.deterministic});
  const Model model =
      fuse(model_in(given, {1, shape.channels, side, side}, data.classes.size()), *backend);
  const Workload workload{job, model, *backend, data, shape, static_cast<int>(workers), is_on_gpu};

  const Index arena = is_on_gpu ? 0 : arena_bytes(workload.make_plans({}));
  const Index held = job.is_asynchronous ? workload.state_bytes() : 0;
  const Index ps_count = given.integer("num_ps");
  const Index bytes = workload.host_bytes(arena) + kBaseBytes + (is_on_gpu ? kDriverBytes : 0) +
                      (job.train_dir ? workload.state_bytes() : 0) +
                      (ps_count == 0 ? held / workers : 0) +
                      (job.is_benchmark() ? 0 : job.input.read_ahead_bytes / 4 * 5 + kDataBytes);
  const auto to_compute =
      static_cast<Index>(std::ceil(nominal_step_seconds(workload, 1) / kStepSeconds));
  const Index cores = is_on_gpu ? (job.is_benchmark() ? 2 : kDecodingCores)
                                : std::clamp<Index>(to_compute, 1, kMostCores);
  return {job.threads > 0 ? job.threads : cores, with_margin(bytes),
          with_margin(kBaseBytes + held / std::max<Index>(ps_count, 1)), workload.host_bytes(arena),
          workload.state_bytes()};
}

}  // namespace trainerd
