// This file estimates the cores and the memory that a job's processes need.

#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/schedulers.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/repository_config.h"
#include "daemon/config/resume.h"
#include "daemon/config/run_request.h"
#include "daemon/store/hub.h"
#include "daemon/store/train_folder.h"
#include "daemon/store/weight_source.h"
#include "data/loading/synthetic.h"
#include "kernels/cpu/backend.h"
#include "models/plan/plan.h"

namespace trainerd::cluster {
namespace {

constexpr Index kMib = 1 << 20;
constexpr Index kBaseBytes = 256 * kMib;  // This is for the program, its libraries and its sockets.
constexpr Index kDataBytes = 256 * kMib;  // This is for a data set's index, or for IDX files.

Index with_margin(Index bytes) { return round_up(ceil_div(bytes + bytes / 4, kMib), 128); }

config::WeightsMetadata metadata_of_weights(const config::WeightsRequest& weights) {
  const std::string name = weights.path.native();
  if (!name.starts_with("hf:")) return store::WeightSource(weights).metadata();
  if (const std::string model = config::model_in_hub_name(name); !model.empty())
    return config::WeightsMetadata::from({{"model", model}});
  // Only the configs are needed, so the callback ends the download before the weights.
  struct ConfigRead : std::exception {};
  config::WeightsMetadata metadata;
  try {
    store::fetch_from_hub(name.substr(3), [&](const Path& folder) {
      metadata = config::read_repository_config(folder, name, "");
      throw ConfigRead();
    });
  } catch (const ConfigRead&) {  // NOLINT(bugprone-empty-catch): the metadata is complete.
  }
  return metadata;
}

// Without --model, a job takes its model from the run that it resumes, or else from its weights.
config::Settings with_known_model(const config::Settings& given) try {
  if (!config::JobFlags::from(given).model.empty()) return config::with_implied_head(given);
  const config::RunRequest request = config::RunRequest::from(given);
  if (request.train_dir) {
    if (const auto run = store::TrainFolder(*request.train_dir).find_run())
      return config::inherit(given, config::saved_settings(run->record.settings));
  }
  if (!request.init_weights) return given;
  return metadata_of_weights(*request.init_weights)
      .as_defaults_for(config::with_implied_head(given))
      .as_allowed_by(given);
} catch (const Error& error) {
  throw BadInput("the job's resources depend on its model, so give --model. Reading it failed: {}",
                 error.what());
}

}  // namespace

RoleNeeds RoleNeeds::of(const config::Settings& given, Index workers, Index ps_count,
                        const train::DeviceProfile& device) {
  config::RunConfig config = config::RunConfig::resolve(with_known_model(given));
  const ModelSpec& spec = config.model_spec;
  if (config.batch_size == 0) config.batch_size = spec.batch_size;
  if (config.global_batch_size == 0) config.global_batch_size = config.batch_size * workers;
  const ImageShape asked = config.input.resized({spec.input.c, spec.input.h, spec.input.w});
  const ImageShape shape{asked.channels, std::max(asked.height, spec.smallest_side),
                         std::max(asked.width, spec.smallest_side)};
  const Data data = make_synthetic_data(spec.home_dataset, shape, config.classes, config.seed);
  const std::unique_ptr<HostBackend> backend = make_cpu_backend({1, config.deterministic});
  const Model unfused = spec.build(
      {spec.input_for({1, shape.channels, shape.height, shape.width}), data.classes.size()});
  const Model model = fuse(unfused, *backend);
  const train::Workload workload{config, model, *backend, data, shape, static_cast<int>(workers),
                                 device};

  const train::HostRequest request = device.host_request(workload);
  const Index served = config.is_asynchronous ? workload.state_bytes() : 0;
  const Index bytes =
      request.worker_bytes + kBaseBytes + request.driver_bytes +
      (config.train_dir ? workload.state_bytes() : 0) + (ps_count == 0 ? served / workers : 0) +
      (config.is_benchmark() ? 0 : config.input.read_ahead_bytes / 4 * 5 + kDataBytes);
  const Index cores = config.threads > 0 ? config.threads : request.cores;
  const Index ps_mib = with_margin(kBaseBytes + served / std::max<Index>(ps_count, 1));
  config.classes = data.classes.size();
  return {config,
          unfused,
          cores,
          with_margin(bytes),
          ps_mib,
          request.worker_bytes,
          workload.state_bytes()};
}

void RoleNeeds::warn_of_idle_workers(Index workers) const {
  const Index slices = ceil_div(config.global_batch_size, config.batch_size);
  if (slices >= workers) return;
  log_warning(fmt::format(
      "the job books {} workers, but a step has only {} of --batch_size={}, so {} would be idle. "
      "Book fewer, or lower --batch_size",
      workers, count_of(slices, "slice"), config.batch_size, workers - slices));
}

}  // namespace trainerd::cluster
