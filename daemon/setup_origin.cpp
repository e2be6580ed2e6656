// The part of Setup that finds where a run comes from: a checkpoint, given weights, or its seed.

#include "base/checksum.h"
#include "base/host.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/folder/class_metadata.h"
#include "daemon/folder/job_mark.h"
#include "daemon/job/resume.h"
#include "daemon/run/rescue.h"
#include "daemon/setup.h"
#include "models/initialize.h"

namespace trainerd {
namespace {

Metadata metadata_from_chief(Exchange& exchange, const Metadata& own) {
  Metadata chiefs;
  const std::string text = text_from_chief(exchange, json_object({own.begin(), own.end()}));
  for (const auto& [key, value] : parse_json_object(text))
    chiefs[key] = std::get<std::string>(value);
  return chiefs;
}

SavedRun saved_run_from_chief(Exchange& exchange, const SavedRun& own) {
  return {
      text_from_chief(exchange, own.checkpoint),
      {from_chief(exchange, own.record.position), text_from_chief(exchange, own.record.settings),
       text_from_chief(exchange, own.record.data), text_from_chief(exchange, own.record.build),
       from_chief(exchange, own.record.loss_scale), from_chief(exchange, own.record.sample_order),
       classes_in(metadata_from_chief(exchange, metadata_of(own.record.classes))),
       text_from_chief(exchange, own.record.bad_records),
       from_chief(exchange, own.record.track_record)},
      own.file};
}

}  // namespace

void Setup::find_saved_run() {
  exchange.activity.set("waiting for the train folder");
  together(exchange, [&] {
    if (!exchange.is_chief() || !chosen_.has("train_dir")) return;
    const Generation now = generation();
    if (!now.sees_folder && now.number > 1) {
      throw Failure("{} before the job began, and no other worker sees the train folder",
                    now.reason);
    }
    folder = std::make_unique<TrainFolder>(chosen_.text("train_dir"));
    if (!chosen_.boolean("eval"))
      folder->claim(now, exchange.group() != nullptr && now.sees_folder);
    saved = folder->find_run();
    if (!saved && !chosen_.boolean("eval")) folder->check_is_new();
  });
  if (from_chief(exchange, saved.has_value())) {
    saved = saved_run_from_chief(exchange, saved.value_or(SavedRun()));
  }
}

// One that does not see the job's folder writes to its own host's, unless that has another run.
void Setup::take_over_folder() {
  exchange.activity.set("waiting for the train folder");
  const Generation now = generation();
  Path path = *job.train_dir;
  std::error_code ignored;
  has_stand_in_folder = !now.sees_folder;
  if (has_stand_in_folder && !exists(mark_of(path, now.job), ignored)) {
    const bool is_usable =
        entries_of(path).empty() && (create_directories(path, ignored), !ignored);
    if (!is_usable) path = private_folder(now.job, host_name());
  }
  if (has_stand_in_folder) {
    log_warning_from_any_rank(
        fmt::format("no worker is left that sees the job's train folder, so the results go to {}",
                    path.string()));
  }
  auto taken = std::make_unique<TrainFolder>(path);
  taken->claim(now, now.sees_folder);
  folder = std::move(taken);
}

void Setup::open_given_weights() {
  if (!given_.has("init_weights") || (saved && !given_.boolean("eval"))) return;
  exchange.activity.set("waiting for the weights to start from");
  Metadata own;
  together(exchange, [&] {
    if (exchange.is_chief()) own = weights_.emplace(given_).facts().as_metadata();
  });
  given_weights_ = WeightFacts::of(metadata_from_chief(exchange, own));
  if (!saved) chosen_ = given_weights_.under(chosen_);
}

void Setup::inherit_settings() {
  if (chosen_.boolean("eval") && !saved && !chosen_.has("init_weights")) {
    throw BadInput("--eval needs --init_weights, or a checkpoint in --train_dir{}",
                   chosen_.has("train_dir") ? ", but none is in " + chosen_.text("train_dir") : "");
  }
  if (!saved) {
    if (chosen_.has("model") || !chosen_.has("train_dir")) return resolve();
    throw BadInput("{} holds no run to resume, and a new one needs --model",
                   chosen_.text("train_dir"));
  }
  const Settings before = Settings::decode(saved->record.settings);
  const Settings tensors = given_.only([](const Flag& flag) {
    return is_among(flag.name, {"model", "model_text", "num_classes"});
  });
  if (const auto differences = changes(tensors, before); !differences.empty()) {
    throw BadInput("{} holds a run with other settings: {}. Choose another --train_dir",
                   chosen_.text("train_dir"), join(differences, "; "));
  }
  const bool is_eval = chosen_.boolean("eval");
  const std::vector<std::string> asked = changes(given_, before);
  if (!asked.empty() && !is_eval && !chosen_.boolean("allow_changes")) {
    refuse_changes(join(asked, "; "));
  }
  chosen_ = inherit(given_, before);
  start = saved->record.position;
  resolve();
  if (asked.empty() || is_eval) return;
  log_warning(fmt::format("resuming with changes: {}", join(changes(settings, before), "; ")));
}

void Setup::check_resumed_run() {
  if (!saved || job.eval_only) return;
  const RunRecord& before = saved->record;
  if (before.data != data.fingerprint) {
    const auto change = fmt::format("the data was {} and is now {}", before.data, data.fingerprint);
    if (!job.allow_changes) refuse_changes(change);
    log_warning(fmt::format("resuming with changes: {}", change));
    if (start.offset >= data.training->size()) start = {start.step, start.epoch + 1, 0};
  }
  if (last_step() < start.step) {
    throw BadInput(
        "the run in {} is at step {} already, past the {} asked for. Ask for a longer "
        "one, or choose another --train_dir",
        settings.text("train_dir"), start.step, last_step());
  }
  // Only a cosine makes the steps so far depend on where the run ends.
  const Index planned =
      Job::from(Settings::decode(before.settings)).last_step(workload().epochs(), start);
  if (job.schedule.cosine && last_step() < planned && !job.allow_changes) {
    refuse_changes(fmt::format("its cosine ended at step {} and now at {}", planned, last_step()));
  }
  if (job.deterministic && before.build != build_) {
    log_warning(fmt::format("the run began on ({}) and goes on on ({}), which may round otherwise",
                            before.build, build_));
  }
}

void Setup::refuse_changes(const std::string& changes) const {
  throw BadInput(
      "{} holds a run with other settings: {}. Choose another --train_dir, or add "
      "--allow_changes to resume it anyway",
      chosen_.text("train_dir"), changes);
}

// Only the chief need see the train folder. The others get their state from it, unless they can
// draw the same from the seed, which is quicker than a slow link. Their C libraries may disagree.
void Setup::load_state() {
  worker->load([&](std::span<float> state) {
    const bool is_drawn = from_chief(exchange, !saved && !job.init_weights);
    together(exchange, [&] {
      if (exchange.is_chief() || is_drawn)
        read_state(evaluates_given_weights() ? std::nullopt : saved, state);
    });
    if (is_drawn && exchange.size() > 1) {
      const std::vector<std::uint32_t> sums = gather(exchange, crc32c(std::as_bytes(state)));
      if (std::ranges::count(sums, sums[0]) == std::ssize(sums)) return;
    }
    bytes_from_rank(exchange, 0, std::as_writable_bytes(state));
  });
  restore_counters(saved);
  if (saved) saved->file.reset();  // Or its room on the disk would outlast its pruning.
}

void Setup::restore_counters(const std::optional<SavedRun>& run) const {
  worker->track_record = run ? run->record.track_record : TrackRecord();
  if (engine->traits().precision != Precision::fp16) return;
  worker->loss_scale = (run ? run->record.loss_scale : std::nullopt).value_or(LossScale());
}

void Setup::read_state(const std::optional<SavedRun>& run, std::span<float> state) {
  if (run) return read_checkpoint(*run->file, model, worker->optimizer(), state);
  initialize(model, job.seed, state);
  if (job.init_weights) {
    WeightSource source = weights_ ? std::move(*weights_) : WeightSource(settings);
    weights_.reset();
    source.read(model, state, job.eval_only ? Head::must_fit : Head::may_stay_new);
  }
  worker->optimizer().reset_slots(state);
}

}  // namespace trainerd
