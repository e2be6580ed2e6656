#include "daemon/train/engine.h"

#include <omp.h>

#include "base/log.h"
#include "comm/collectives.h"
#include "comm/membership/group.h"
#include "daemon/train/gpu/gpu.h"
#include "daemon/train/gpu/libraries.h"
#include "daemon/train/gpu/op_times.h"
#include "daemon/train/gpu/prefetcher.h"
#include "daemon/train/gpu/tuning.h"
#include "daemon/train/gpu/worker.h"

namespace trainerd::train {
namespace {

Index prefetch_bytes(const Workload& workload) {
  const Index slices = std::max<Index>(workload.own_slices(), 1);
  return Prefetcher::device_bytes(workload.loaded_shape,
                                  slices * workload.input_options().max_samples);
}

Index device_bytes(const Workload& workload, Index arena_bytes) {
  constexpr Index kOverheadBytes = Index{512} << 20;  // This covers kernel code and CUDA graphs.
  const Index rate_scales = workload.config.optimizer.layer_decay == 1
                                ? 0
                                : workload.model.summed_size / kParameterAlignment * kFloatBytes;
  return workload.state_bytes() + workload.gradient_bytes() + arena_bytes + rate_scales +
         workload.target_bytes() + prefetch_bytes(workload) + kOverheadBytes +
         (workload.config.input.decodes_on_gpu ? JpegDecoder::kDeviceBytes : 0);
}

Index host_bytes(const Workload& workload, Index /*arena_bytes*/) {
  const bool may_stage_gradients = workload.workers > 1 && workload.data.training;
  return workload.common_host_bytes() + prefetch_bytes(workload) +
         (may_stage_gradients ? workload.gradient_bytes() : 0);
}

HostRequest gpu_host_request(const Workload& workload) {
  constexpr Index kDecodingCores = 8;  // About this many keep one GPU supplied with photographs.
  return {.cores = workload.config.is_benchmark() ? 2 : kDecodingCores,
          .worker_bytes = host_bytes(workload, 0),
          .driver_bytes = Index{3} << 30};
}

struct RankCard {
  CardId id;
  int capability;
};

class GpuEngine final : public Engine {
 public:
  GpuEngine(const config::RunConfig& config, const launch::Machine& machine, Exchange& exchange)
      : config_(config), machine_(machine), exchange_(exchange) {
    omp_set_num_threads(machine.threads);  // These threads load the samples.
    with_shared_errors(exchange, [&] { gpu_.emplace(machine.local_rank); });
    gather_cards();
    traits_.device_flags = fmt::format("--device=gpu --gpu_exchange={} --cuda_graphs={}",
                                       config.gpu_exchange, config.records_steps);
    with_shared_errors(exchange, [&] {
      traits_.precision = choose_precision();
      device_ = gpu_->open(traits_.precision, config.deterministic, config.tries_candidates);
    });
    communicator_.emplace(*device_, exchange, Exchange::Seconds(config.exchange_timeout_seconds),
                          [this](Exchange::Seconds timeout) { return connect(timeout); });
    traits_.room = tightest_card();  // By now NCCL has warmed up, and has taken its memory.
    traits_.cores = kGpuProfile.nominal_cores / static_cast<double>(max_sharers());
  }

  const Traits& traits() const override { return traits_; }
  const Backend& backend() const override { return *device_; }
  std::unique_ptr<Worker> make_worker(const Workload& workload, Plans&& plans) override {
    has_worker_ = true;
    const DeviceDecoder decoder = decoding_for(workload);
    std::optional<File> op_times;
    if (config_.output.op_times_file && exchange_.is_chief())
      op_times = open_op_times(*config_.output.op_times_file);
    exchange_.activity.set("tuning its GPU's kernels");
    plans = tuned_plans(workload, *device_, traits_.room, std::move(plans));
    if (op_times) write_op_times(*op_times, workload, *device_, plans);
    exchange_.activity.set("setting up");
    return make_gpu_worker(workload, *device_, *communicator_, std::move(plans), exchange_,
                           decoder);
  }

 private:
  DeviceDecoder decoding_for(const Workload& workload) const {
    if (!config_.input.decodes_on_gpu || workload.data.is_in_memory ||
        workload.loaded_shape.channels != 3)
      return {};
    const int cuda = gpu_->plugin().versions().cuda / 10'000;
    if (!LibraryFinder().load(fmt::format("libnvjpeg.so.{}", cuda))) {
      throw BadInput(
          "--decode=gpu needs libnvjpeg.so.{}, which is not in {}. Without root, `pip install "
          "nvidia-nvjpeg{}` gets it",
          cuda, LibraryFinder::kPlaces, cuda == 12 ? "-cu12" : "");
    }
    return make_device_decoding(*device_, workload.loaded_shape,
                                workload.input_options().max_samples);
  }

  void gather_cards() {
    cards_ = all_gather(exchange_, RankCard{gpu_->card().uuid, gpu_->card().capability});
  }
  Index sharers_of(const RankCard& card) const {
    return std::ranges::count(cards_, card.id, &RankCard::id);
  }
  Index max_sharers() const {
    Index most = 1;
    for (const RankCard& card : cards_) most = std::max(most, sharers_of(card));
    return most;
  }

  Precision choose_precision() const {
    const int oldest = std::ranges::min(cards_, {}, &RankCard::capability).capability;
    if (!config_.precision) return fastest_precision(oldest);
    if (has_precision(oldest, *config_.precision)) return *config_.precision;
    throw BadInput("a GPU of this job is sm_{}, which has no {}. Use --precision={}", oldest,
                   name_of(*config_.precision), name_of(fastest_precision(oldest)));
  }

  std::string choose_exchange() const {
    const Index sharers = max_sharers();
    if (!config_.sums_over_workers) return "None";
    if (config_.gpu_exchange == "nccl") {
      if (sharers == 1) return "nccl";
      throw BadInput(
          "{} ranks share a GPU, which NCCL does not allow. Start one rank for each GPU, "
          "or leave out --gpu_exchange",
          sharers);
    }
    if (exchange_.size() == 1) return "None";
    const Group* group = exchange_.group();
    if (group != nullptr && !config_.prefers_all_reduce &&
        std::ranges::any_of(group->generation().members, &Member::is_ps))
      return "ps";
    if (sharers > 1 && traits_.exchange.empty()) {
      log_warning(
          fmt::format("{} ranks share a GPU, so gradients go through the host. One rank for "
                      "each GPU is faster",
                      sharers));
    }
    return sharers > 1 || config_.gpu_exchange == "host" ? host_exchange_name(config_, exchange_)
                                                         : "nccl";
  }

  // The workers may have changed since the last call, so this chooses the exchange again.
  std::unique_ptr<Reducer> connect(Exchange::Seconds timeout) {
    gather_cards();
    with_shared_errors(exchange_, [&] { traits_.exchange = choose_exchange(); });
    if (traits_.exchange == "None") return make_single_worker_reducer();
    if (traits_.exchange != "nccl") return make_staged_reducer(*device_, exchange_);
    warn_of_old_nccl();
    const ReducerOptions options = agree_on_nccl_options(timeout);
    std::unique_ptr<Reducer> reducer;
    ReducerFault own;
    with_shared_errors(exchange_, [&] {
      try {
        reducer = gpu_->plugin().make_nccl_reducer(*device_, options);
      } catch (const ReducerFailure& failure) {
        own = ReducerFault::of(failure);
      }
    });
    const ReducerFault cause = agree_on_cause(exchange_, own);
    if (cause.message.empty()) return reducer;
    // The batch was sized for the first set of workers, and NCCL needs more memory for a larger
    // set. A job that is already training should not end because a worker has joined.
    if (!cause.is_out_of_memory || !has_worker_ || config_.gpu_exchange == "nccl")
      throw SharedError(ExitStatus::failed, cause.message);
    log_warning(fmt::format(
        "{}. Gradients now go through the host, which is slower. A smaller --batch_size leaves "
        "NCCL more room",
        cause.message));
    traits_.exchange = host_exchange_name(config_, exchange_);
    return make_staged_reducer(*device_, exchange_);
  }

  ReducerOptions agree_on_nccl_options(Exchange::Seconds timeout) const {
    std::string id;
    with_shared_errors(exchange_, [&] {
      if (exchange_.is_chief()) id = gpu_->plugin().make_nccl_id();
    });
    return {.id = broadcast_text_from_chief(exchange_, id),
            .rank = exchange_.rank(),
            .size = exchange_.size(),
            .timeout = timeout,
            .is_given_up = [this] { return exchange_.is_interrupted(); },
            .max_bf16_values = config_.wire_is_bf16 ? kMaxBucketBytes / kFloatBytes : 0,
            .max_bucket_bytes = kMaxBucketBytes};
  }

  void warn_of_old_nccl() {
    if (exchange_.size() == 1) return;
    const int oldest = std::ranges::min(all_gather(exchange_, gpu_->plugin().versions().nccl));
    const std::optional<std::string> warning = nccl_version_warning(oldest);
    if (warning && !std::exchange(has_warned_of_nccl_, true)) log_warning(*warning);
  }

  launch::MemoryBudget tightest_card() const {
    Index own = 0;
    with_shared_errors(exchange_, [&] { own = device_->free_bytes(); });
    const std::vector<Index> free = all_gather(exchange_, own);
    const auto share = [&](int rank) { return free[rank] / sharers_of(cards_[rank]); };
    int rank = 0;
    for (int other = 1; other < exchange_.size(); ++other) {
      if (share(other) < share(rank)) rank = other;
    }
    return {
        free[rank], sharers_of(cards_[rank]),
        fmt::format("free on the GPU of rank {} on {}", rank, machine_.ranks[rank].host.data())};
  }

  const config::RunConfig& config_;
  const launch::Machine& machine_;
  Exchange& exchange_;
  std::optional<Gpu> gpu_;
  std::vector<RankCard> cards_;
  std::unique_ptr<Device> device_;
  std::optional<Communicator> communicator_;
  Traits traits_{kGpuProfile};
  bool has_worker_ = false;
  bool has_warned_of_nccl_ = false;
};

}  // namespace

const DeviceProfile kGpuProfile{
    .name = "gpu",
    .nominal_cores = 100,  // This fits the slowest card that trainerd runs on.
    .factor_flops = 5e12,
    .updates_from_factors = false,
    // For larger tensors, cuDNN has no Tensor Core engine that accumulates in fp32.
    .max_tensor_values = std::numeric_limits<std::int32_t>::max(),
    .spare_memory_percent = 0,
    .suggests_powers_of_two = false,
    .device_bytes = device_bytes,
    .host_bytes = host_bytes,
    .host_request = gpu_host_request,
    .backward_flops = 1e14,
    // NVLink moves one MiB in less time than it takes to launch an all-reduce.
    .network_test_bytes = kMaxBucketBytes};

std::unique_ptr<Engine> make_gpu_engine(const config::RunConfig& config,
                                        const launch::Machine& machine, Exchange& exchange) {
  return std::make_unique<GpuEngine>(config, machine, exchange);
}

}  // namespace trainerd::train
