#include "daemon/setup.h"

#include <chrono>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/agree.h"
#include "daemon/job/recipe.h"
#include "daemon/job/resume.h"
#include "daemon/sizing.h"
#include "data/idx.h"
#include "data/synthetic.h"
#include "kernels/cpu/backend.h"
#include "models/fusion.h"
#include "models/initialize.h"
#include "models/weights.h"

namespace trainerd {
namespace {

// Two builds of one version may round differently, so the program is known by its bytes.
std::string describe_build(const Backend& backend) {
  std::uint32_t sum = 0;
  std::vector<std::byte> block(1 << 16);
  File program = File::for_reading("/proc/self/exe");
  while (const Index count = program.read(block)) sum = crc32c(std::span(block).first(count), sum);
  return fmt::format("trainerd {} build {:08x}, {}", kVersion, sum, backend.description());
}

SavedRun saved_run_from_chief(Exchange& exchange, const SavedRun& own) {
  return {
      text_from_chief(exchange, own.checkpoint),
      {from_chief(exchange, own.record.position), text_from_chief(exchange, own.record.settings),
       text_from_chief(exchange, own.record.data), text_from_chief(exchange, own.record.build)}};
}

}  // namespace

Setup::Setup(const Launcher& launcher, Exchange& exchange, const Settings& given)
    : launcher(launcher), exchange(exchange), chosen_(given) {
  exchange.set_timeout(Exchange::Seconds(given.real("exchange_timeout_secs")));
  require_same(exchange, "version", kVersion);
  together(exchange, [&] {
    require_cpu(given);
    if (given.has("model")) zoo_entry(given.text("model"));
  });
  find_saved_run();
  together(exchange, [&] { inherit_settings(); });
  const auto steers_all = [](const Flag& flag) {
    return flag.scope != Flag::Scope::operation && flag.scope != Flag::Scope::place;
  };
  require_same(exchange, "settings", chosen_.only(steers_all).encode());

  together(exchange, [&] { open_data(); });
  require_same(exchange, "data", data.fingerprint);
  require_same(exchange, "number of validation samples",
               std::to_string(data.validation ? data.validation->size() : 0));
  machine = Machine::survey(launcher, exchange, job.threads);
  together(exchange, [&] { build_model(); });
  if (job.deterministic) require_same(exchange, "build and processor for --deterministic", build_);

  size_batches();
  together(exchange, [&] {
    check_resumed_run();
    make_worker();
  });
  together(exchange, [&] { load_state(); });
  bytes_from_chief(exchange, std::as_writable_bytes(worker->state()));
  if (!job.has_length()) size_benchmark();
}

void Setup::find_saved_run() {
  together(exchange, [&] {
    if (!exchange.is_chief() || !chosen_.has("train_dir")) return;
    folder = std::make_unique<TrainFolder>(chosen_.text("train_dir"));
    if (!chosen_.boolean("eval")) folder->claim();
    saved = folder->find_run();
    std::error_code ignored;
    if (saved || !std::filesystem::exists(folder->weights(), ignored)) return;
    throw BadInput(
        "{0} has no checkpoint to go with it. To start from those weights, give "
        "--init_weights={0} and another --train_dir",
        folder->weights().string());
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
  if (saved) {
    const Settings before = Settings::decode(saved->record.settings);
    const std::vector<std::string> differences = changes(chosen_, before);
    if (!differences.empty() && !chosen_.boolean("eval")) {
      if (!chosen_.boolean("allow_changes")) refuse_changes(join(differences, "; "));
      log_warning(fmt::format("resuming with changes: {}", join(differences, "; ")));
    }
    chosen_ = inherit(chosen_, before);
    start = saved->record.position;
  }
  resolve();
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
  backend = make_cpu_backend({machine.threads, job.deterministic});
  model = fuse(entry.build(entry.name, {input, job.classes, job.with_dropout}), *backend);
  build_ = describe_build(*backend);
}

void Setup::size_batches() {
  if (job.batch_size == 0) {
    Index size = 0;
    together(exchange, [&] {
      if (!exchange.is_chief()) return;
      size = pick_batch_size(workload(), tightest_memory(machine.ranks), machine.fewest_cores);
      if (!job.is_benchmark()) return;
      log_info(fmt::format("picked --batch_size={} for this benchmark", size));
    });
    choose("batch_size", from_chief(exchange, size));
  }
  together(exchange, [&] {
    if (job.global_batch_size == 0) choose("global_batch_size", job.batch_size * exchange.size());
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
  const MemoryRoom room = tightest_memory(machine.ranks);
  const Workload work = workload();
  Plans plans = plan_within(work, start, room);
  has_room_for_snapshot = room.holds(work.memory_bytes(arena_bytes(plans)), work.state_bytes());
  worker = std::make_unique<Worker>(work, std::move(plans), exchange);
}

// Only the chief need see the train folder. The others get their state from it.
void Setup::load_state() {
  if (!exchange.is_chief()) return;
  if (saved) {
    read_checkpoint(saved->checkpoint, model, worker->optimizer(), worker->state());
    return;
  }
  worker->optimizer().reset_slots(worker->state());
  if (job.init_weights) {
    read_weights(*job.init_weights, model, worker->state());
  } else {
    initialize(model, job.seed, worker->state());
  }
}

void Setup::size_benchmark() {
  // A deterministic run's length cannot depend on the machine.
  constexpr double kOrdinaryCores = 2;
  const Workload alone{job, model, *backend, data, 1};
  double seconds = job.deterministic ? nominal_step_seconds(alone, kOrdinaryCores)
                                     : nominal_step_seconds(workload(), machine.fewest_cores);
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
