#include "daemon/setup.h"

#include <chrono>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/agree.h"
#include "daemon/gpu/engine.h"
#include "daemon/gpu/gpu.h"
#include "daemon/job/recipe.h"
#include "daemon/job/resume.h"
#include "daemon/sizing.h"
#include "data/idx.h"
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

SavedRun saved_run_from_chief(Exchange& exchange, const SavedRun& own) {
  return {
      text_from_chief(exchange, own.checkpoint),
      {from_chief(exchange, own.record.position), text_from_chief(exchange, own.record.settings),
       text_from_chief(exchange, own.record.data), text_from_chief(exchange, own.record.build),
       from_chief(exchange, own.record.loss_scale)}};
}

}  // namespace

Setup::Setup(const Launcher& launcher, Exchange& exchange, const Settings& given)
    : launcher(launcher), exchange(exchange), given_(given), chosen_(given) {
  exchange.set_timeout(Exchange::Seconds(given.real("exchange_timeout_secs")));
  require_same(exchange, "version", kVersion);
  together(exchange, [&] {
    if (given.has("model")) zoo_entry(given.text("model"));
  });
  find_saved_run();
  together(exchange, [&] { inherit_settings(); });
  const auto steers_all = [](const Flag& flag) {
    return flag.scope != Flag::Scope::operation && flag.scope != Flag::Scope::free;
  };
  require_same(exchange, "settings", chosen_.only(steers_all).encode());

  together(exchange, [&] { open_data(); });
  require_same(exchange, "data", data.fingerprint);
  require_same(exchange, "number of validation samples",
               std::to_string(data.validation ? data.validation->size() : 0));
  machine = Machine::survey(launcher, exchange, job.threads);
  start_engine();
  together(exchange, [&] { build_model(); });
  if (job.deterministic) require_same(exchange, "build and processor for --deterministic", build_);

  size_batches();
  together(exchange, [&] {
    check_resumed_run();
    make_worker();
  });
  load_state();
  if (!job.has_length()) size_benchmark();
}

void Setup::find_saved_run() {
  together(exchange, [&] {
    if (!exchange.is_chief() || !chosen_.has("train_dir")) return;
    folder = std::make_unique<TrainFolder>(chosen_.text("train_dir"));
    if (!chosen_.boolean("eval")) folder->claim();
    saved = folder->find_run();
    if (!saved && !chosen_.boolean("eval")) folder->check_is_new();
  });
  if (from_chief(exchange, saved.has_value())) {
    saved = saved_run_from_chief(exchange, saved.value_or(SavedRun()));
  }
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
  if (job.data_dir) {
    data = open_idx_data(*job.data_dir, {job.classes, free_memory_bytes(), job.eval_only});
  } else {
    const Shape home = job.zoo_entry->input;
    const Index side = job.image_size > 0 ? job.image_size : home.h;
    data = make_synthetic_data(job.zoo_entry->home_dataset, {home.c, side, side}, job.classes,
                               job.seed);
  }
  choose("num_classes", std::ssize(data.class_names));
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
  const ImageShape images = data.shape();
  const Shape input{1, images.channels, side(images.height), side(images.width)};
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
    choose("global_batch_size", job.batch_size * exchange.size());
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

// Only the chief need see the train folder. The others get their state from it.
void Setup::load_state() {
  worker->load([&](std::span<float> state) {
    together(exchange, [&] {
      if (exchange.is_chief()) read_state(state);
    });
    bytes_from_chief(exchange, std::as_writable_bytes(state));
  });
  if (engine->traits().precision != Precision::fp16) return;
  worker->loss_scale = (saved ? saved->record.loss_scale : std::nullopt).value_or(LossScale());
}

void Setup::read_state(std::span<float> state) const {
  if (!evaluates_given_weights() && saved)
    return read_checkpoint(saved->checkpoint, model, worker->optimizer(), state);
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
    worker->compute(start, [] { return false; });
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
  const Settings kept = settings.only([](const Flag& flag) { return flag.is_saved(); });
  return {start, kept.encode(), data.fingerprint, build_};
}

}  // namespace trainerd
