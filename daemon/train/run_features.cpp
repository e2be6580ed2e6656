#include "daemon/train/run_features.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/machine.h"
#include "daemon/launch/signals.h"
#include "daemon/train/open_data.h"

namespace trainerd::train {
namespace {

class CachedExtraction {
 public:
  CachedExtraction(const Workload& workload, Value output, Worker& worker,
                   const store::TrainFolder* folder, Exchange& exchange)
      : workload_(workload),
        config_(workload.config),
        worker_(worker),
        folder_(folder),
        exchange_(exchange),
        backbone_{workload.model,
                  output,
                  worker.state(),
                  workload.backend,
                  config_.settings,
                  workload.loaded_shape,
                  config_.model_spec.scaling},
        cache_(backbone_.cache_key(false)) {}

  RunFeatures run() && {
    const Data& data = workload_.data;
    if (folder_ != nullptr) cache_.load(*folder_);
    FeatureExtractor extractor(backbone_, cache_, exchange_);
    extractor.between_rounds = [&] {
      worker_.bad_records.add(std::exchange(extractor.bad_samples, {}));
      if (const auto excess =
              too_many_bad_records(worker_.bad_records.count(), config_.input, data))
        throw SharedError(ExitStatus::bad_input, *excess);
      save_or_stop();
    };
    const auto extract = [&](const SharedDataset& split, const LoaderOptions& loading,
                             bool is_for_training) {
      return extractor.extract(split, evenly_spaced_samples(*split, split->size()), loading,
                               is_for_training);
    };
    const LoaderOptions for_validation = config_.input.for_validation(workload_.loaded_shape);
    // Steps see the training crop, while a fitted head should see images just as `predict` will.
    LoaderOptions for_training = config_.fits_head
                                     ? for_validation
                                     : config_.input.for_training(data, workload_.loaded_shape);
    for_training.augmentation.reset();
    RunFeatures result{extract(data.training, for_training, true), {}};
    if (data.validation) result.validation = extract(data.validation, for_validation, false);
    if (!exchange_.is_chief()) return result;
    std::vector<store::FeatureCache::Hash> used = result.training.hashes;
    used.insert(used.end(), result.validation.hashes.begin(), result.validation.hashes.end());
    log_info(fmt::format("the features of {} take {}, and {} of them were cached",
                         count_of(std::ssize(used), "image"),
                         format_bytes(std::ssize(used) * cache_.width() * kFloatBytes),
                         extractor.cached_images));
    if (!used.empty()) save_or_warn([&] { cache_.save_only(*folder_, used); });
    return result;
  }

 private:
  void save_or_stop() {
    constexpr double kSecondsBetweenSaves = 5;
    const std::vector<char> requests =
        all_gather(exchange_, static_cast<char>(launch::stop_was_requested()));
    const bool stops = std::ranges::count(requests, 1) > 0;
    if (stops || since_save_.seconds() > kSecondsBetweenSaves) {
      save_or_warn([&] { cache_.save_new(*folder_); });
      since_save_.lap();
    }
    if (!stops) return;
    // Under mpirun the first rank to exit ends the others, so all wait for the chief's write.
    broadcast_from_chief(exchange_, true);
    if (!config_.train_dir)
      throw SharedError(ExitStatus::failed,
                        "stopped on request. With no --train_dir, nothing was saved");
    throw SharedError(
        ExitStatus::stopped,
        "stopped on request, and saved the features so far. The same command goes on from there");
  }

  // The cache only saves time, so a run goes on without it.
  void save_or_warn(const std::function<void()>& save) try {
    if (folder_ != nullptr) save();
  } catch (const Failure& failure) {
    if (!std::exchange(has_warned_, true))
      log_warning(fmt::format("the features are not cached: {}", failure.what()));
  }

  const Workload& workload_;
  const config::RunConfig& config_;
  Worker& worker_;
  const store::TrainFolder* folder_;
  Exchange& exchange_;
  Backbone backbone_;
  store::FeatureCache cache_;
  Stopwatch since_save_;
  bool has_warned_ = false;
};

// This returns why the frozen layers must run in every step, or "".
std::string why_frozen_layers_rerun(const Workload& workload, Value output) {
  const config::RunConfig& config = workload.config;
  if (config.input.augmentation.changes_pixels())
    return "the augmentation changes the images. With --crop=none --noflip and no other, they run "
           "once";
  if (workload.backend.as_device() != nullptr)
    return "a GPU keeps no cache of their outputs. --fit_head runs them once";
  // Whether the outputs fit depends on the machine, and they round differently from a step's.
  if (config.deterministic) return "the run is --deterministic";
  const Index bytes = RunFeatures::bytes_of(workload, output);
  if (bytes > config.feature_cache_bytes) {
    return fmt::format("their outputs would take {}, and --feature_cache_gb allows {}",
                       format_bytes(bytes), format_bytes(config.feature_cache_bytes));
  }
  // The chief holds three copies for a moment, and the other workers may share its host.
  if (bytes * (workload.workers + 3) > launch::free_memory_bytes())
    return fmt::format("their outputs would take {} in each worker, and too little memory is free",
                       format_bytes(bytes));
  return "";
}

CachedSplit as_cached(SplitFeatures split, const SharedDataset& images) {
  CachedSplit cached{std::move(split.features.values),
                     std::vector<Index>(images ? images->size() : 0, -1)};
  for (Index row = 0; row < std::ssize(split.samples); ++row) cached.rows[split.samples[row]] = row;
  return cached;
}

CachedSplit broadcast_split(Exchange& exchange, int root, CachedSplit split) {
  // A braced list is evaluated in order, so all workers make these broadcasts in the same order.
  return {broadcast_vector(exchange, root, std::move(split.values)),
          broadcast_vector(exchange, root, std::move(split.rows))};
}

}  // namespace

Index RunFeatures::bytes_of(const Workload& workload, Value output) {
  const Data& data = workload.data;
  const Index images = data.training->size() + (data.validation ? data.validation->size() : 0);
  return images * workload.model.shapes[output].sample_size() * kFloatBytes;
}

RunFeatures RunFeatures::extract(const Workload& workload, Value output, Worker& worker,
                                 const store::TrainFolder* folder, Exchange& exchange) {
  return CachedExtraction(workload, output, worker, folder, exchange).run();
}

void cache_frozen_outputs(const Workload& workload, Index steps_left, Worker& worker,
                          const store::TrainFolder* folder, Exchange& exchange) {
  const config::RunConfig& config = workload.config;
  const Value output = last_fixed_value(workload.model);
  if (output == kImages || config.is_benchmark() || config.fits_head) return;
  const std::vector<char> holders =
      all_gather(exchange, static_cast<char>(worker.frozen_outputs() != nullptr));
  if (std::ranges::count(holders, 0) == 0) return;
  int source = static_cast<int>(std::ranges::find(holders, 1) - holders.begin());
  FrozenOutputs outputs{output, workload.model.shapes[output].sample_size()};
  if (source == exchange.rank()) outputs = *worker.frozen_outputs();
  if (source == exchange.size()) {
    if (steps_left < workload.epochs().steps()) return;
    for (const std::string& why :
         all_gather_text(exchange, why_frozen_layers_rerun(workload, output))) {
      if (!why.empty()) return log_info("the frozen layers run in every step, because " + why);
    }
    log_info("the frozen layers run once, and the steps use their cached outputs");
    RunFeatures features = RunFeatures::extract(workload, output, worker, folder, exchange);
    outputs.training = as_cached(std::move(features.training), workload.data.training);
    outputs.validation = as_cached(std::move(features.validation), workload.data.validation);
    source = 0;
  }
  outputs.training = broadcast_split(exchange, source, std::move(outputs.training));
  outputs.validation = broadcast_split(exchange, source, std::move(outputs.validation));
  worker.skip_frozen_layers(std::move(outputs));
}

}  // namespace trainerd::train
