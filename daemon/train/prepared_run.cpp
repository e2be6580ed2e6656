#include "daemon/train/prepared_run.h"

#include "base/checksum.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/rpc/token.h"
#include "daemon/config/resolver.h"
#include "daemon/train/data_changes.h"
#include "daemon/train/gpu/gpu.h"
#include "daemon/train/open_data.h"
#include "daemon/train/sizing.h"
#include "data/discovery/inspect.h"
#include "kernels/cpu/backend.h"
#include "models/plan/plan.h"
#include "models/task/linear_head.h"

namespace trainerd::train {
namespace {

// A Preparation fills in a PreparedRun, one member after another. All workers must call the
// collectives here in the same order.
class Preparation {
 public:
  Preparation(const config::RunRequest& request, WorkerContext& context)
      : request_(request), context_(context), exchange_(context.exchange), resolver_(request) {
    const std::optional<TaskIdentity>& identity = context.launcher.identity;
    run_->first_workers = identity ? identity->workers : exchange_.size();
    run_->fixed_job_id = random_id();
    exchange_.activity.set("setting up");
    exchange_.set_timeout(Exchange::Seconds(request.exchange_timeout_seconds));
  }

  std::unique_ptr<const PreparedRun> start() && {
    const Generation generation = run_->generation(exchange_);
    if (exchange_.group() != nullptr) run_->first_workers = generation.first_workers;
    check_request();
    origin_ = Origin::find(request_, generation, context_.claim, exchange_);
    resolve_config();
    open_data_and_build_model();
    if (config_.fits_head && !config_.eval_only) check_head();
    if (config_.deterministic)
      require_same(exchange_, "build and processor for --deterministic", build_);
    choose_batch_sizes();
    with_shared_errors(exchange_, [&] {
      resolver_.confirm({.is_on_gpu = wants_gpu(config_.device),
                         .is_alone = exchange_.size() == 1 && exchange_.group() == nullptr &&
                                     !context_.launcher.identity,
                         .has_validation = run_->data.validation != nullptr,
                         .has_decoded_images = run_->data.is_in_memory});
      origin_.check_resumable(config_, run_->data, build_);
      make_worker();
    });
    origin_.load_into(*run_->worker, config_, run_->data.classes, run_->model, exchange_);
    if (needs_head())
      run_->head = fit_workers_head(run_->workload(), *run_->worker, context_.claim, exchange_);
    if (!config_.has_length()) choose_benchmark_length();
    if (!config_.eval_only) {
      resolver_.announce_recipe();
      run_->join_config = {record(), name_of(run_->engine->traits().precision), requirements()};
    }
    return std::move(run_);
  }

  std::unique_ptr<const PreparedRun> join(const JoinConfig& job) && {
    run_->has_joined = true;
    run_->join_config = job;
    config_ = resolver_.join(job.record.settings, job.precision);
    origin_.saved = {"", job.record};  // The data takes its classes from here.
    origin_.start = job.record.position;
    open_data_and_build_model();
    job.require(requirements());
    origin_.saved.reset();
    make_worker();
    return std::move(run_);
  }

 private:
  void check_request() const {
    require_same(exchange_, "version", kVersion);
    if (exchange_.size() > 1 && request_.read_timeout_is_too_long) {
      log_warning(
          "--read_timeout_secs is not below --exchange_timeout_secs, so a hung disk would end the "
          "job without a checkpoint");
    }
    with_shared_errors(exchange_, [&] {
      request_.check_model();
      if (exchange_.group() == nullptr && request_.min_workers > exchange_.size()) {
        throw BadInput("this job has {} and cannot grow. Lower --min_workers",
                       count_of(exchange_.size(), "worker"));
      }
    });
  }

  void resolve_config() {
    with_shared_errors(exchange_, [&] {
      config_ = origin_.saved ? resolver_.resume(origin_.saved->record.settings)
                              : resolver_.start(origin_.weights);
    });
    require_same(exchange_, "settings", resolver_.shared_settings());
    require_same(exchange_, "--variable_update, --cross_replica_sync and --max_staleness",
                 fmt::format("{}, {}, {}", config_.variable_update, !config_.is_asynchronous,
                             config_.max_staleness));
  }

  // Data that a resumed run cannot read any more is best explained by how the run read it before.
  Data open_data_with(const ClassMap& known_classes) const try {
    return open_run_data(config_, known_classes, exchange_);
  } catch (const SharedError& error) {
    const bool resumes = origin_.saved && !config_.eval_only;
    if (!resumes || error.status() != ExitStatus::bad_input) throw;
    throw SharedError(error.status(), error.what() + describe_saved_reading(origin_.saved->record));
  }

  void open_data_and_build_model() {
    const config::WeightsMetadata* evaluated =
        config_.eval_only && origin_.weights ? &*origin_.weights : nullptr;
    const ClassMap known_classes = evaluated != nullptr ? evaluated->classes_to_match()
                                   : origin_.saved      ? origin_.saved->record.classes
                                                        : ClassMap();
    exchange_.activity.set("opening the data");
    config_.input.data.holds_out_if_needed = resolver_.may_hold_out();
    run_->data = open_data_with(known_classes);
    exchange_.activity.set("setting up");
    with_shared_errors(exchange_, [&] {
      config_ = resolver_.fit_to(run_->data, config_.model_spec, evaluated);
      run_->loaded_shape = config_.input.loaded_shape(run_->data, config_.model_spec);
    });
    run_->machine = launch::Machine::survey(context_.launcher, exchange_, config_.threads);
    start_engine();
    with_shared_errors(exchange_, [&] { build_model(); });
    config_.input.warn_if_crop_drops_most(run_->data, run_->loaded_shape);
  }

  void start_engine() {
    const bool on_gpu = wants_gpu(config_.device);
    require_same(exchange_, "--device", on_gpu ? "gpu, " + config_.gpu_exchange : "cpu");
    if (on_gpu) {
      require_same(exchange_, "--precision and --cuda_graphs",
                   fmt::format("{}, {}", config_.precision ? name_of(*config_.precision) : "auto",
                               config_.records_steps));
      run_->engine = make_gpu_engine(config_, run_->machine, exchange_);
      return;
    }
    if (resolver_.may_choose_precision() && !run_->has_joined) {
      const std::vector<char> has_bf16 =
          all_gather(exchange_, static_cast<char>(cpu_has(Precision::bf16)));
      has_chosen_precision_ = true;
      config_ = resolver_.choose_precision(std::ranges::count(has_bf16, 0) == 0 ? Precision::bf16
                                                                                : Precision::fp32);
    }
    require_same(exchange_, "--precision", config_.precision == Precision::bf16 ? "bf16" : "fp32");
    with_shared_errors(exchange_, [&] {
      const Precision precision = cpu_precision();
      if (config_.input.decodes_on_gpu) {
        if (request_.names_decoder) throw BadInput("--decode=gpu needs a GPU. Leave it out");
        log_warning("the run decoded on a GPU, and goes on with the CPU's decoder");
      }
      run_->engine = make_cpu_engine(config_, precision, run_->machine, exchange_);
    });
  }

  // A run that moves from GPUs to CPUs goes back to fp32, because the precision that was fastest
  // on a GPU may be slow on a CPU.
  Precision cpu_precision() const {
    const Precision wanted = config_.precision.value_or(Precision::fp32);
    const bool is_meant_for_cpu = request_.names_precision || has_chosen_precision_ ||
                                  run_->has_joined ||
                                  (origin_.saved && origin_.saved->record.build.ends_with(kInBf16));
    if (wanted == Precision::fp32 || (is_meant_for_cpu && cpu_has(wanted))) return wanted;
    if (request_.names_precision) {
      for (const char* limit : {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}) {
        if (wanted == Precision::bf16 && environment(limit))
          throw BadInput("under ${}, this CPU has no bf16. Unset that, or use --precision=fp32",
                         limit);
      }
      throw BadInput("this CPU has no {}. Use --precision=fp32", name_of(wanted));
    }
    log_warning(fmt::format(
        "the run was in {}, and goes on in fp32 on CPUs until --precision is given again",
        name_of(wanted)));
    return Precision::fp32;
  }

  void build_model() {
    const ModelSpec& spec = config_.model_spec;
    const Shape input = config_.input.model_input(spec, run_->loaded_shape);
    const Backend& backend = run_->engine->backend();
    run_->model = fuse(spec.build({input, config_.classes}), backend);
    // Two builds of one version may round differently, so the program is known by its checksum.
    build_ = fmt::format("trainerd {} build {:08x}, {}", kVersion, crc32c_of_file("/proc/self/exe"),
                         backend.fingerprint());
  }

  void check_head() {
    with_shared_errors(exchange_, [&] {
      if (!LinearHead::ends(run_->model)) {
        throw BadInput(
            "{} does not end in a linear layer with a bias, so no head can be fitted. Leave out "
            "--fit_head and --fine_tune",
            run_->model.name);
      }
      const std::string why =
          origin_.start.step == 0 ? why_head_is_too_large(run_->workload()) : "";
      if (why.empty()) return;
      config_ = resolver_.do_without_head(why);
      build_model();
    });
  }

  // A run that resumes at step 0 fits the head again, from its cache, for the same validation.
  bool needs_head() const {
    if (!config_.fits_head || config_.eval_only || origin_.start.step > 0) return false;
    const store::TrainFolder* folder = context_.claim.folder();
    std::error_code ignored;
    const bool is_finished = config_.only_fits_head() && folder != nullptr && origin_.saved &&
                             !config_.allow_changes && exists(folder->weights(), ignored) &&
                             report::metrics_say_done(folder->metrics(), 0);
    return !broadcast_from_chief(exchange_, is_finished);
  }

  void choose_batch_sizes() {
    if (config_.batch_size == 0) {
      Index size = 0;
      with_shared_errors(exchange_, [&] {
        if (!exchange_.is_chief()) return;
        const Engine::Traits& traits = run_->engine->traits();
        size = pick_batch_size(run_->workload(), traits.room, traits.cores);
        if (config_.is_benchmark())
          log_info(fmt::format("picked --batch_size={} for this benchmark", size));
      });
      config_ = resolver_.choose_batch_size(broadcast_from_chief(exchange_, size));
    }
    with_shared_errors(exchange_, [&] {
      if (config_.global_batch_size > 0) return;
      config_ = resolver_.choose_global_batch_size(config_.batch_size * run_->first_workers);
      if (!config_.deterministic || config_.eval_only || config_.only_fits_head()) return;
      log_info(
          fmt::format("for the same weights on any number of workers, use --global_batch_size={}",
                      config_.global_batch_size));
    });
  }

  void make_worker() {
    const Workload work = run_->workload();
    Plans plans = plan_within(work, origin_.start, run_->engine->traits().room);
    const launch::MemoryBudget host = launch::tightest_memory(run_->machine.ranks);
    const Index host_bytes = work.host_bytes(arena_bytes(plans));
    if (!host.holds(host_bytes)) {
      throw BadInput("each of {} needs {} of the host's memory too, but only {} is {}",
                     count_of(host.ranks, "GPU worker"), format_bytes(host_bytes),
                     format_bytes(host.bytes), host.where);
    }
    run_->has_room_for_snapshot = host.holds(host_bytes, work.state_bytes());
    run_->worker = run_->engine->make_worker(work, std::move(plans));
    if (run_->engine->traits().precision == Precision::fp16) run_->worker->loss_scale.emplace();

    const Data& data = run_->data;
    run_->worker->bad_records = BadRecords(data.index_errors);
    if (!origin_.saved || config_.eval_only || origin_.saved->record.data != data.fingerprint)
      return;
    run_->worker->bad_records.add(recheck_bad_samples(data, origin_.saved->record.bad_records,
                                                      config_.input.read_ahead_bytes));
  }

  void choose_benchmark_length() {
    // A deterministic run's length cannot depend on the machine.
    Workload alone = run_->workload();
    alone.workers = 1;
    double seconds = config_.deterministic
                         ? nominal_step_seconds(alone, alone.device.nominal_cores)
                         : nominal_step_seconds(run_->workload(), run_->engine->traits().cores);
    // Where the estimate could be off by enough to matter, a trial step is timed.
    if (!config_.deterministic && pick_benchmark_length(4 * seconds) != pick_benchmark_length(0)) {
      const Stopwatch stopwatch;
      take_trial_step(*run_->worker, exchange_, origin_.start);
      seconds = stopwatch.seconds();
    }
    const BenchmarkLength length = broadcast_from_chief(exchange_, pick_benchmark_length(seconds));
    config_ = resolver_.choose_benchmark_length(length.steps, length.warmup_steps);
    log_info(fmt::format("picked --num_batches={} --num_warmup_batches={} for this benchmark",
                         config_.steps, config_.warmup_steps));
  }

  store::RunRecord record() const {
    const config::Settings saved =
        config_.settings.only([](const config::Flag& flag) { return flag.is_saved(); });
    store::RunRecord made;
    made.position = origin_.start;
    made.settings = saved.encode();
    made.build = build_;
    made.sample_order = sample_order_of(run_->data.main());
    record_data(run_->data, made);
    return made;
  }

  // Returns a line for each thing that a worker must have alike in order to join.
  std::string requirements() const {
    const Data& data = run_->data;
    const auto is_shared = [](const config::Flag& flag) {
      return flag.scope < config::Flag::Scope::free;
    };
    return trainerd::join(
        {data.fingerprint,
         count_of(data.validation ? data.validation->size() : 0, "validation sample"),
         run_->engine->traits().device_flags,
         fmt::format("--variable_update={} --cross_replica_sync={} --max_staleness={}",
                     config_.variable_update, !config_.is_asynchronous, config_.max_staleness),
         config_.deterministic ? build_ : "", fmt::format("{} steps", run_->last_step()),
         config_.settings.only(is_shared).encode()},
        "\n");
  }

  const config::RunRequest& request_;
  WorkerContext& context_;
  Exchange& exchange_;
  config::ConfigResolver resolver_;
  std::unique_ptr<PreparedRun> run_ = std::make_unique<PreparedRun>();
  config::RunConfig& config_ = run_->config;
  Origin& origin_ = run_->origin;
  std::string build_;
  bool has_chosen_precision_ = false;
};

}  // namespace

Generation PreparedRun::generation(Exchange& exchange) const {
  if (const Group* group = exchange.group()) return group->generation();
  Generation only{.job = fixed_job_id, .first_workers = exchange.size()};
  for (int rank = 0; rank < std::ssize(machine.ranks); ++rank)
    only.members.push_back({false, rank, machine.ranks[rank].host.data(), machine.ranks[rank].pid});
  return only;
}

std::unique_ptr<const PreparedRun> prepare_run(const config::RunRequest& request,
                                               WorkerContext& context) {
  return Preparation(request, context).start();
}

std::unique_ptr<const PreparedRun> prepare_to_join(const config::RunRequest& request,
                                                   const JoinConfig& job, WorkerContext& context) {
  return Preparation(request, context).join(job);
}

}  // namespace trainerd::train
