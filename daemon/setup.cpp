#include "daemon/setup.h"

#include <chrono>

#include "base/checksum.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/agree.h"
#include "comm/rpc/token.h"
#include "daemon/data_commands/commands.h"
#include "daemon/gpu/engine.h"
#include "daemon/gpu/gpu.h"
#include "daemon/job/design.h"
#include "daemon/job/opening.h"
#include "daemon/job/recipe.h"
#include "daemon/job/resume.h"
#include "daemon/sizing.h"
#include "data/inspect.h"
#include "data/synthetic.h"
#include "kernels/cpu/backend.h"
#include "models/fusion.h"

namespace trainerd {
namespace {

// Two builds of one version may round differently, so the program is known by its bytes.
std::string describe_build(const Backend& backend) {
  return fmt::format("trainerd {} build {:08x}, {}", kVersion, crc32c_of_file("/proc/self/exe"),
                     backend.description());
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
    if (given.has("model")) design_in(given);
    if (exchange.group() == nullptr && given.integer("min_workers") > exchange.size()) {
      throw BadInput("this job has {} and cannot grow. Lower --min_workers",
                     count_of(exchange.size(), "worker"));
    }
  });
  find_saved_run();
  open_given_weights();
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

void Setup::open_data() {
  if (job.is_benchmark()) {
    const bool is_named = settings.has("data_name");
    const char* mimics = !is_named                                 ? job.design.home_dataset
                         : settings.text("data_name") == "cifar10" ? "cifar10"
                                                                   : "imagenet";
    const Index natural = settings.text("data_name") == "cifar10" ? 32 : job.design.input.h;
    const Index side = job.image_size > 0 ? job.image_size : natural;
    data = make_synthetic_data(mimics, {is_named ? 3 : job.design.input.c, side, side}, job.classes,
                               job.seed);
    return;
  }
  if (settings.boolean("fake_data")) {
    data = make_blank_data();
    return;
  }
  DataOptions options = job.input.data;
  if (settings.text("dialect") == "summaries") {
    together(exchange, [&] {
      if (exchange.is_chief()) fetch_mnist_if_absent(settings);
    });
  }
  const ClassMap known = evaluates_given_weights() ? given_weights_.classes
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
  const Design entry = job.design;
  if (evaluates_given_weights()) chosen_ = chosen_.over(given_weights_.with_input());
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
  require_same(exchange, "--precision", job.precision == Precision::bf16 ? "bf16" : "fp32");
  together(exchange, [&] {
    Precision precision = job.precision.value_or(Precision::fp32);
    // A GPU's choice says nothing of what suits a CPU.
    const bool is_meant =
        given_.has("precision") || briefing_ || (saved && saved->record.build.ends_with(kInBf16));
    if (precision != Precision::fp32 && !(is_meant && cpu_has(precision))) {
      const char* name = name_of(std::exchange(precision, Precision::fp32));
      if (given_.has("precision")) throw BadInput("this CPU has no {}. Use --precision=fp32", name);
      log_warning(fmt::format(
          "the run was in {}, and goes on in fp32 on CPUs until --precision is given again", name));
    }
    if (job.input.decodes_on_gpu) {
      if (given_.has("decode")) throw BadInput("--decode=gpu needs a GPU. Leave it out");
      log_warning("the run decoded on a GPU, and goes on with the CPU's decoder");
    }
    engine = make_cpu_engine(job, precision, machine, exchange);
  });
}

void Setup::build_model() {
  const Design& entry = job.design;
  if (job.image_size > 0 && job.image_size < entry.smallest_side) {
    throw BadInput("{} needs an --image_size of {} or more", entry.name, entry.smallest_side);
  }
  const auto side = [&](Index natural) {
    return job.image_size > 0 ? job.image_size : std::max(natural, entry.smallest_side);
  };
  const Shape input{1, loaded_shape.channels, side(loaded_shape.height), side(loaded_shape.width)};
  model = fuse(model_in(settings, input, job.classes), engine->backend());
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

RunRecord Setup::record() const {
  if (briefing_) return briefing_->record;
  const Settings kept = settings.only([](const Flag& flag) { return flag.is_saved(); });
  return {start,       kept.encode(), data.fingerprint,
          build_,      std::nullopt,  sample_order_of(data.main()),
          data.classes};
}

}  // namespace trainerd
