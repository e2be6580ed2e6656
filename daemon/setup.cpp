#include "daemon/setup.h"

#include <chrono>

#include "base/checksum.h"
#include "base/host.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/agree.h"
#include "comm/rpc/token.h"
#include "daemon/folder/class_metadata.h"
#include "daemon/folder/job_mark.h"
#include "daemon/gpu/engine.h"
#include "daemon/gpu/gpu.h"
#include "daemon/job/opening.h"
#include "daemon/job/recipe.h"
#include "daemon/job/resume.h"
#include "daemon/run/rescue.h"
#include "daemon/sizing.h"
#include "data/inspect.h"
#include "data/synthetic.h"
#include "models/fusion.h"
#include "models/initialize.h"
#include "models/weights.h"

namespace trainerd {
namespace {

// Two builds of one version may round differently, so the program is known by its bytes.
std::string describe_build(const Backend& backend) {
  return fmt::format("trainerd {} build {:08x}, {}", kVersion, crc32c_of_file("/proc/self/exe"),
                     backend.description());
}

Metadata metadata_from_chief(Exchange& exchange, const Metadata& own) {
  Metadata chiefs;
  const std::string text = text_from_chief(exchange, json_object({own.begin(), own.end()}));
  for (const auto& [key, value] : parse_json_object(text))
    chiefs[key] = std::get<std::string>(value);
  return chiefs;
}

// The flags that make the input that a weights file was trained on.
Settings input_settings_in(const Metadata& weights) {
  Settings settings;
  if (!weights.contains("input_shape")) return settings;
  const std::string& shape = weights.at("input_shape");
  const std::vector<std::string> sizes = split(shape.substr(0, shape.find(']')), ',');
  if (sizes.size() != 3) return settings;
  if (sizes[0] == "[1" || sizes[0] == "[3") settings.set("image_channels", sizes[0].substr(1));
  if (sizes[1] == sizes[2]) settings.set("image_size", sizes[1]);
  const auto share = weights.find("eval_crop_fraction");
  settings.set("eval_crop_fraction", share != weights.end() ? share->second : "1");
  return settings;
}

SavedRun saved_run_from_chief(Exchange& exchange, const SavedRun& own) {
  return {
      text_from_chief(exchange, own.checkpoint),
      {from_chief(exchange, own.record.position), text_from_chief(exchange, own.record.settings),
       text_from_chief(exchange, own.record.data), text_from_chief(exchange, own.record.build),
       from_chief(exchange, own.record.loss_scale), from_chief(exchange, own.record.sample_order),
       classes_in(metadata_from_chief(exchange, metadata_of(own.record.classes))),
       text_from_chief(exchange, own.record.bad_records)}};
}

}  // namespace

Setup::Setup(const Launcher& launcher, Exchange& exchange, const Settings& given,
             std::unique_ptr<TrainFolder>& folder, std::optional<Briefing> briefing)
    : launcher(launcher),
      exchange(exchange),
      folder(folder),
      given_(given),
      chosen_(given),
      briefing_(std::move(briefing)),
      first_workers_(launcher.seat ? launcher.seat->workers : exchange.size()),
      own_job_(random_id()) {
  exchange.activity.set("setting up");
  exchange.set_timeout(Exchange::Seconds(given.real("exchange_timeout_secs")));
  briefing_ ? set_up_alone() : set_up_together();
}

void Setup::set_up_together() {
  const Settings& given = given_;
  generation_ = generation().number;
  if (exchange.group() != nullptr) first_workers_ = generation().first_workers;
  require_same(exchange, "version", kVersion);
  if (exchange.size() > 1 && given.has("data_dir") &&
      given.real("read_timeout_secs") >= given.real("exchange_timeout_secs")) {
    log_warning(
        "with --read_timeout_secs past --exchange_timeout_secs, a hung disk ends the job with no "
        "checkpoint");
  }
  together(exchange, [&] {
    if (given.has("model")) zoo_entry(given.text("model"));
    if (exchange.group() == nullptr && given.integer("min_workers") > exchange.size()) {
      throw BadInput("this job has {} and cannot grow. Lower --min_workers",
                     count_of(exchange.size(), "worker"));
    }
  });
  find_saved_run();
  read_given_weights();
  together(exchange, [&] { inherit_settings(); });
  const auto steers_all = [](const Flag& flag) {
    return flag.scope < Flag::Scope::free || flag.scope == Flag::Scope::action;
  };
  require_same(exchange, "settings", chosen_.only(steers_all).encode());
  require_same(exchange, "--variable_update, --cross_replica_sync and --max_staleness",
               fmt::format("{}, {}, {}", given.text("variable_update"), !job.is_asynchronous,
                           job.max_staleness));

  open_and_build();
  if (job.deterministic) require_same(exchange, "build and processor for --deterministic", build_);

  size_batches();
  together(exchange, [&] {
    check_resumed_run();
    make_worker();
    count_bad_records();
  });
  load_state();
  if (!job.has_length()) size_benchmark();
}

void Setup::set_up_alone() {
  const Settings before = Settings::decode(briefing_->record.settings);
  if (const std::vector<std::string> asked = changes(given_, before); !asked.empty()) {
    throw BadInput("cannot join the job, which has other settings: {}", join(asked, "; "));
  }
  saved = {"", briefing_->record};
  start = saved->record.position;
  chosen_ = inherit(given_, before);
  chosen_.set("precision", briefing_->precision);
  resolve();
  open_and_build();
  briefing_->require(terms());
  saved.reset();
  make_worker();
  count_bad_records();
}

void Setup::open_and_build() {
  exchange.activity.set("opening the data");
  open_data();
  exchange.activity.set("setting up");
  together(exchange, [&] { fit_to_data(); });
  machine = Machine::survey(launcher, exchange, job.threads);
  start_engine();
  together(exchange, [&] { build_model(); });
}

std::string Setup::terms() const {
  const Settings steering =
      settings.only([](const Flag& flag) { return flag.scope < Flag::Scope::free; });
  const bool is_gpu = engine->traits().is_gpu;
  return join(
      {data.fingerprint,
       count_of(data.validation ? data.validation->size() : 0, "validation sample"),
       is_gpu ? fmt::format("--device=gpu --gpu_exchange={} --cuda_graphs={}", job.gpu_exchange,
                            job.records_steps)
              : "--device=cpu",
       fmt::format("--variable_update={} --cross_replica_sync={} --max_staleness={}",
                   settings.text("variable_update"), !job.is_asynchronous, job.max_staleness),
       job.deterministic ? build_ : "", fmt::format("{} steps", last_step()), steering.encode()},
      "\n");
}

Briefing Setup::briefing() const {
  return briefing_ ? *briefing_ : Briefing{record(), name_of(engine->traits().precision), terms()};
}

Generation Setup::generation() const {
  if (const Group* group = exchange.group()) return group->generation();
  Generation only{.job = own_job_, .first_workers = exchange.size()};
  for (int rank = 0; rank < std::ssize(machine.ranks); ++rank) {
    only.members.push_back({false, rank, machine.ranks[rank].host.data(), machine.ranks[rank].pid});
  }
  return only;
}

void Setup::regroup() {
  const Index number = generation().number;
  if (std::exchange(generation_, number) == number) return;
  exchange.activity.set("regrouping");
  worker->regroup();
  together(exchange, [&] {
    if (exchange.is_chief() && job.train_dir && !folder) take_over_folder();
  });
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

void Setup::read_given_weights() {
  Metadata own;
  together(exchange, [&] {
    if (!exchange.is_chief() || !given_.boolean("eval") || !given_.has("init_weights")) return;
    own = SafetensorsReader(given_.text("init_weights")).metadata();
    if (!own.contains("input_scaling")) own.clear();  // Another program's.
  });
  given_weights_ = metadata_from_chief(exchange, own);
  if (chosen_.has("model") || saved || !given_weights_.contains("model")) return;
  chosen_.set("model", given_weights_.at("model"));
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
    return flag.name == std::string_view("model") || flag.name == std::string_view("num_classes");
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

void Setup::open_data() {
  if (job.is_benchmark()) {
    const Shape home = job.zoo_entry->input;
    const Index side = job.image_size > 0 ? job.image_size : home.h;
    data = make_synthetic_data(job.zoo_entry->home_dataset, {home.c, side, side}, job.classes,
                               job.seed);
    return;
  }
  DataOptions options = job.input.data;
  const ClassMap known = evaluates_given_weights() ? classes_in(given_weights_)
                         : saved                   ? saved->record.classes
                                                   : ClassMap();
  if (known.size() > 0) options.known_classes = known;
  data = open_together(options, exchange);
}

void Setup::fit_to_data() {
  if (data.classes.size() == 1 && !data.is_held && !job.eval_only) {
    throw BadInput(
        "{} has only the class '{}'. Sort its images into a folder for each class, or add a CSV of "
        "paths and labels",
        settings.text("data_dir"), data.classes.names[0]);
  }
  const ZooEntry& entry = *job.zoo_entry;
  if (!data.is_held) chosen_ = chosen_.over(input_settings_in(given_weights_));
  chosen_ = chosen_.over(choices_for(data, chosen_, entry.input.h, entry.smallest_side));
  choose("num_classes", data.classes.size());
  loaded_shape = trainerd::loaded_shape(data, settings, entry.smallest_side);
}

void Setup::start_engine() {
  const bool on_gpu = wants_gpu(settings);
  require_same(exchange, "--device", on_gpu ? "gpu, " + settings.text("gpu_exchange") : "cpu");
  if (on_gpu) {
    require_same(exchange, "--precision and --cuda_graphs",
                 settings.text("precision") + ", " + settings.text("cuda_graphs"));
    engine = make_gpu_engine(job, machine, exchange);
    return;
  }
  together(exchange, [&] {
    if (job.precision.value_or(Precision::fp32) != Precision::fp32) {
      const char* name = name_of(*job.precision);
      if (given_.has("precision")) throw BadInput("the CPU has no {}. Use --precision=fp32", name);
      log_warning(fmt::format("the run was in {} on a GPU, and goes on in fp32 on the CPU", name));
    }
    if (job.input.decodes_on_gpu) {
      if (given_.has("decode")) throw BadInput("--decode=gpu needs a GPU. Leave it out");
      log_warning("the run decoded on a GPU, and goes on with the CPU's decoder");
    }
    engine = make_cpu_engine(job, machine, exchange);
  });
}

void Setup::build_model() {
  const ZooEntry& entry = *job.zoo_entry;
  if (job.image_size > 0 && job.image_size < entry.smallest_side) {
    throw BadInput("{} needs an --image_size of {} or more", entry.name, entry.smallest_side);
  }
  const auto side = [&](Index natural) {
    return job.image_size > 0 ? job.image_size : std::max(natural, entry.smallest_side);
  };
  const Shape input{1, loaded_shape.channels, side(loaded_shape.height), side(loaded_shape.width)};
  model = fuse(entry.build(entry.name, {input, job.classes, job.with_dropout}), engine->backend());
  build_ = describe_build(engine->backend());
}

void Setup::size_batches() {
  if (job.batch_size == 0) {
    Index size = 0;
    together(exchange, [&] {
      if (!exchange.is_chief()) return;
      size = pick_batch_size(workload(), engine->traits().room, engine->traits().cores);
      if (!job.is_benchmark()) return;
      log_info(fmt::format("picked --batch_size={} for this benchmark", size));
    });
    choose("batch_size", from_chief(exchange, size));
  }
  together(exchange, [&] {
    if (job.global_batch_size > 0) return;
    choose("global_batch_size", job.batch_size * first_workers_);
    if (!job.deterministic || job.eval_only) return;
    log_info(fmt::format("another number of workers gives these bits with --global_batch_size={}",
                         job.global_batch_size));
  });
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

void Setup::make_worker() {
  const Workload work = workload();
  Plans plans = plan_within(work, start, engine->traits().room);
  const MemoryRoom host = tightest_memory(machine.ranks);
  const Index host_bytes = work.host_bytes(arena_bytes(plans));
  if (!host.holds(host_bytes)) {
    throw BadInput("each of {} needs {} of the host's memory too, but only {} is {}",
                   count_of(host.ranks, "GPU worker"), format_bytes(host_bytes),
                   format_bytes(host.bytes), host.where);
  }
  has_room_for_snapshot = host.holds(host_bytes, work.state_bytes());
  worker = engine->make_worker(work, std::move(plans));
}

void Setup::count_bad_records() {
  worker->bad_records = BadRecords(data.flaws);
  if (!saved || job.eval_only || saved->record.data != data.fingerprint) return;
  worker->bad_records.add(still_bad(data, saved->record.bad_records, job.input.read_ahead_bytes));
}

// Only the chief need see the train folder. The others get their state from it.
void Setup::load_state() {
  worker->load([&](std::span<float> state) {
    together(exchange, [&] {
      if (exchange.is_chief()) read_state(evaluates_given_weights() ? std::nullopt : saved, state);
    });
    bytes_from_rank(exchange, 0, std::as_writable_bytes(state));
  });
  restore_loss_scale(saved);
}

void Setup::restore_loss_scale(const std::optional<SavedRun>& run) const {
  if (engine->traits().precision != Precision::fp16) return;
  worker->loss_scale = (run ? run->record.loss_scale : std::nullopt).value_or(LossScale());
}

void Setup::read_state(const std::optional<SavedRun>& run, std::span<float> state) const {
  if (run) return read_checkpoint(run->checkpoint, model, worker->optimizer(), state);
  worker->optimizer().reset_slots(state);
  if (job.init_weights) return read_weights(*job.init_weights, model, state);
  initialize(model, job.seed, state);
}

void Setup::size_benchmark() {
  // A deterministic run's length cannot depend on the machine.
  constexpr double kOrdinaryCores = 2;
  constexpr double kOrdinaryGpuCores = 100;
  Workload alone = workload();
  alone.workers = 1;
  double seconds =
      job.deterministic
          ? nominal_step_seconds(alone, alone.is_on_gpu ? kOrdinaryGpuCores : kOrdinaryCores)
          : nominal_step_seconds(workload(), engine->traits().cores);
  // Where the estimate could be off by enough to matter, time a step without committing it.
  if (!job.deterministic && pick_benchmark_length(4 * seconds) != pick_benchmark_length(0)) {
    const auto began = std::chrono::steady_clock::now();
    worker->compute(start);
    seconds = Exchange::Seconds(std::chrono::steady_clock::now() - began).count();
  }
  const BenchmarkLength length = from_chief(exchange, pick_benchmark_length(seconds));
  choose("num_batches", length.steps);
  if (!chosen_.has("num_warmup_batches")) choose("num_warmup_batches", length.warmup_steps);
  log_info(fmt::format("picked --num_batches={} --num_warmup_batches={} for this benchmark",
                       job.steps, job.warmup_steps));
}

void Setup::choose(std::string_view flag, Index value) {
  chosen_.set(flag, std::to_string(value));
  resolve();
}

void Setup::resolve() {
  settings = with_recipe(chosen_).over(Settings::defaults());
  job = Job::from(settings);
}

void Setup::refuse_changes(const std::string& changes) const {
  throw BadInput(
      "{} holds a run with other settings: {}. Choose another --train_dir, or add "
      "--allow_changes to resume it anyway",
      chosen_.text("train_dir"), changes);
}

RunRecord Setup::record() const {
  if (briefing_) return briefing_->record;
  const Settings kept = settings.only([](const Flag& flag) { return flag.is_saved(); });
  return {start,       kept.encode(), data.fingerprint,
          build_,      std::nullopt,  sample_order_of(data.main()),
          data.classes};
}

}  // namespace trainerd
