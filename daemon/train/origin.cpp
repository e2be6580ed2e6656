#include "daemon/train/origin.h"

#include "base/checksum.h"
#include "base/host.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/resume.h"
#include "daemon/train/data_changes.h"
#include "models/graph/model.h"

namespace trainerd::train {
namespace {

Metadata broadcast_metadata(Exchange& exchange, const Metadata& own) {
  Metadata chiefs;
  const std::string text =
      broadcast_text_from_chief(exchange, json_object({own.begin(), own.end()}));
  for (const auto& [key, value] : parse_json_object(text))
    chiefs[key] = std::get<std::string>(value);
  return chiefs;
}

store::SavedRun broadcast_saved_run(Exchange& exchange, const store::SavedRun& own) {
  const auto value = [&](const auto& plain) { return broadcast_from_chief(exchange, plain); };
  const auto text = [&](const std::string& s) { return broadcast_text_from_chief(exchange, s); };
  const store::RunRecord& record = own.record;
  // A braced list is evaluated in order, so all workers make these broadcasts in the same order.
  return {text(own.checkpoint),
          {value(record.position), text(record.settings), text(record.data), text(record.build),
           value(record.loss_scale), value(record.sample_order),
           config::classes_in(broadcast_metadata(exchange, config::metadata_of(record.classes))),
           text(record.bad_records), value(record.validation_history), text(record.validation_data),
           text(record.reading)},
          own.file};
}

std::string advice_for_default_backbone() {
  const std::string name = split(config::kDefaultBackbone, ':')[1];
  return fmt::format(
      ".\n  A command with no --model needs these pretrained weights. Without a network, download "
      "config.json, preprocessor_config.json and model.safetensors from https://huggingface.co/{0} "
      "on another machine. Put them in {1}, or in any folder that you then give as "
      "--init_weights=FOLDER --fit_head",
      name, (Path(cache_folder()) / "hub" / name).string());
}

// `source` is opened here unless it is open already.
void read_state(const std::optional<store::SavedRun>& saved,
                std::optional<store::WeightSource> source, const config::RunConfig& config,
                const ClassMap& classes, const Model& model, const Optimizer& optimizer,
                std::span<float> state) {
  if (saved) return store::read_checkpoint(*saved->file, model, optimizer, state);
  initialize(model, config.seed, state);
  if (config.init_weights) {
    if (!source) source.emplace(*config.init_weights);
    source->read_for(classes, config.input.data.layout.class_names.has_value(), model, state,
                     config.eval_only   ? Head::must_match
                     : config.fits_head ? Head::skipped
                                        : Head::may_reinitialize);
  }
  optimizer.reset_slots(state);
}

// A worker keeps these beside its tensors. Only a worker that computes in fp16 has a loss scale.
void restore_counters(Worker& worker, const std::optional<store::SavedRun>& saved) {
  worker.validation_history =
      saved ? saved->record.validation_history : config::ValidationHistory();
  worker.thresholds = saved ? saved->record.classes.task.thresholds : std::vector<double>();
  if (!worker.loss_scale) return;
  worker.loss_scale = (saved ? saved->record.loss_scale : std::nullopt).value_or(LossScale());
}

// The worker that reads a checkpoint takes all of its residuals, since only their sum matters.
void restore_residuals(Worker& worker, const std::optional<store::SavedRun>& saved,
                       const Model& model) {
  if (!worker.power_sgd) return;
  worker.power_sgd->load_residuals(
      saved ? store::read_residuals(*saved->file, model, worker.optimizer())
            : std::vector<float>());
}

}  // namespace

Origin Origin::find(const config::RunRequest& request, const Generation& generation,
                    FolderClaim& claim, Exchange& exchange) {
  Origin origin;
  exchange.activity.set("waiting for the train folder");
  with_shared_errors(exchange, [&] {
    if (!exchange.is_chief() || !request.train_dir) return;
    if (!generation.sees_folder && generation.number > 1) {
      throw Failure("{} before the job began, and no other worker sees the train folder",
                    generation.reason);
    }
    const bool is_marked = exchange.group() != nullptr && generation.sees_folder;
    origin.saved = request.eval_only
                       ? claim.open_to_read(*request.train_dir)
                       : claim.open_to_train(*request.train_dir, generation, is_marked);
  });
  if (broadcast_from_chief(exchange, origin.saved.has_value())) {
    origin.saved = broadcast_saved_run(exchange, origin.saved.value_or(store::SavedRun()));
    origin.start = origin.saved->record.position;
  }
  // With --eval, --init_weights takes priority over the newest checkpoint.
  if (!request.init_weights || (origin.saved && !request.eval_only)) return origin;
  exchange.activity.set("waiting for the weights to start from");
  Metadata own;
  with_shared_errors(exchange, [&] {
    if (!exchange.is_chief()) return;
    try {
      own = origin.source.emplace(*request.init_weights).metadata().to_metadata();
    } catch (const Error& error) {
      if (!request.uses_default_backbone || error.status() == ExitStatus::stopped) throw;
      throw Error(error.status(), error.what() + advice_for_default_backbone());
    }
  });
  origin.weights = config::WeightsMetadata::from(broadcast_metadata(exchange, own));
  return origin;
}

void Origin::check_resumable(const config::RunConfig& config, const Data& data,
                             const std::string& build) {
  if (!saved || config.eval_only) return;
  const Path folder = config.train_dir.value_or("");
  const store::RunRecord& before = saved->record;
  if (const std::string change = describe_data_change(before, data); !change.empty()) {
    if (!config.allow_changes) refuse_data_change(folder, before, data);
    log_warning(fmt::format("resuming with changes: {}{}", change, compare_readings(before, data)));
    if (start.offset >= data.training->size()) start = {start.step, start.epoch + 1, 0};
  }
  const Epochs epochs{data.training->size(), config.global_batch_size};
  const Index last_step = config.last_step(epochs, start);
  if (last_step < start.step) {
    throw BadInput(
        "the run in {} is at step {} already, past the {} asked for. Ask for a longer "
        "one, or choose another --train_dir",
        folder.string(), start.step, last_step);
  }
  // Only with cosine decay do the steps so far depend on where the run ends.
  const Index planned =
      config::RunConfig::from(config::saved_settings(before.settings)).last_step(epochs, start);
  if (config.schedule.cosine && last_step < planned && !config.allow_changes) {
    config::refuse_changes(
        folder, fmt::format("its cosine decay was to end at step {}, not {}", planned, last_step));
  }
  if (config.deterministic && before.build != build) {
    log_warning(fmt::format("the run began on ({}) and resumes on ({}), so its bits may differ",
                            before.build, build));
  }
}

// Workers draw random weights from the seed themselves, which is quicker than a slow network. They
// then compare checksums, because two C libraries may round differently.
void Origin::load_into(Worker& worker, const config::RunConfig& config, const ClassMap& classes,
                       const Model& model, Exchange& exchange) {
  worker.load([&](std::span<float> state) {
    const bool is_random = broadcast_from_chief(exchange, !saved && !config.init_weights);
    with_shared_errors(exchange, [&] {
      if (!exchange.is_chief() && !is_random) return;
      read_state(weights ? std::nullopt : saved, std::exchange(source, std::nullopt), config,
                 classes, model, worker.optimizer(), state);
      restore_residuals(worker, saved, model);
    });
    if (is_random && exchange.size() > 1) {
      const std::vector<std::uint32_t> sums = all_gather(exchange, crc32c(std::as_bytes(state)));
      if (std::ranges::count(sums, sums[0]) == std::ssize(sums)) return;
    }
    broadcast_bytes(exchange, 0, std::as_writable_bytes(state));
  });
  restore_counters(worker, saved);
  if (saved) saved->file.reset();  // An open file would keep its disk space after it is pruned.
}

void restore(Worker& worker, const std::optional<store::SavedRun>& saved,
             const config::RunConfig& config, const ClassMap& classes, const Model& model) {
  worker.load([&](std::span<float> state) {
    read_state(saved, std::nullopt, config, classes, model, worker.optimizer(), state);
  });
  restore_residuals(worker, saved, model);
  restore_counters(worker, saved);
}

}  // namespace trainerd::train
