#include "daemon/gpu/engine.h"

#include <omp.h>

#include "base/log.h"
#include "base/text.h"
#include "comm/agree.h"
#include "comm/group/group.h"
#include "daemon/gpu/decoding.h"
#include "daemon/gpu/gpu.h"
#include "daemon/gpu/libraries.h"
#include "daemon/worker/device_worker.h"
#include "daemon/worker/staged_reducer.h"

namespace trainerd {
namespace {

// The slowest card that trainerd runs on is worth about this many. It only sizes benchmarks.
constexpr double kCoresPerCard = 100;

// What the ranks tell each other of their cards.
struct CardSeat {
  CardId card;
  int capability;
};

bool has_ps(Exchange& exchange) {
  const Group* group = exchange.group();
  return group != nullptr && std::ranges::any_of(group->generation().members, &Member::is_ps);
}

class GpuEngine final : public Engine {
 public:
  GpuEngine(const Job& job, const Machine& machine, Exchange& exchange)
      : job_(job), machine_(machine), exchange_(exchange) {
    omp_set_num_threads(machine.threads);  // They read the samples.
    together(exchange, [&] { gpu_.emplace(machine.local_rank); });
    survey_seats();
    traits_.is_gpu = true;
    together(exchange, [&] {
      traits_.precision = choose_precision();

      device_ = gpu_->open(traits_.precision, job.deterministic);
    });
    link_.emplace(*device_, exchange, Exchange::Seconds(job.exchange_timeout_seconds),
                  [this](Exchange::Seconds timeout) { return connect(timeout); });
    traits_.room = tightest_card();
    traits_.cores = kCoresPerCard / static_cast<double>(most_sharers());
  }

  const Traits& traits() const override { return traits_; }
  const Backend& backend() const override { return *device_; }
  std::unique_ptr<Worker> make_worker(const Workload& workload, Plans&& plans) override {
    return make_device_worker(workload, *device_, *link_, std::move(plans), exchange_,
                              decoding_for(workload));
  }

 private:
  Accelerator decoding_for(const Workload& workload) const {
    if (!job_.input.decodes_on_gpu || workload.data.is_held || workload.loaded_shape.channels != 3)
      return {};
    const int cuda = gpu_->plugin().versions().cuda / 10'000;
    if (!LibraryFinder().load(fmt::format("libnvjpeg.so.{}", cuda))) {
      throw BadInput(
          "--decode=gpu needs libnvjpeg.so.{}, which is not in {}. Without root, `pip install "
          "nvidia-nvjpeg{}` gets it",
          cuda, LibraryFinder::places(), cuda == 12 ? "-cu12" : "");
    }
    return make_device_decoding(*device_, workload.loaded_shape,
                                workload.input_options().most_samples);
  }

  void survey_seats() {
    seats_ = gather(exchange_, CardSeat{gpu_->card().uuid, gpu_->card().capability});
  }
  Index sharers_of(const CardSeat& seat) const {
    return std::ranges::count(seats_, seat.card, &CardSeat::card);
  }
  Index most_sharers() const {
    Index most = 1;
    for (const CardSeat& seat : seats_) most = std::max(most, sharers_of(seat));
    return most;
  }

  Precision choose_precision() const {
    const int oldest = std::ranges::min(seats_, {}, &CardSeat::capability).capability;
    if (!job_.precision) return fastest_precision(oldest);
    if (has_precision(oldest, *job_.precision)) return *job_.precision;
    throw BadInput("a GPU of this job is sm_{}, which has no {}. Use --precision={}", oldest,
                   name_of(*job_.precision), name_of(fastest_precision(oldest)));
  }

  std::string choose_exchange() const {
    const Index sharers = most_sharers();
    if (!job_.sums_over_workers) return "None";
    if (job_.gpu_exchange == "nccl") {
      if (sharers == 1) return "nccl";
      throw BadInput(
          "{} ranks share a GPU, which NCCL does not allow. Start one rank for each GPU, "
          "or leave out --gpu_exchange",
          sharers);
    }
    if (exchange_.size() == 1) return "None";
    if (has_ps(exchange_) && !job_.prefers_all_reduce) return "ps";
    if (sharers > 1 && traits_.exchange.empty()) {
      log_warning(
          fmt::format("{} ranks share a GPU, so gradients go through the host. One rank for "
                      "each GPU is faster",
                      sharers));
    }
    return sharers > 1 || job_.gpu_exchange == "host" ? host_exchange_name(job_, exchange_)
                                                      : "nccl";
  }

  // The workers may have changed since the last time.
  std::unique_ptr<Reducer> connect(Exchange::Seconds timeout) {
    survey_seats();
    together(exchange_, [&] { traits_.exchange = choose_exchange(); });
    if (traits_.exchange == "None") return make_lone_reducer();
    if (traits_.exchange != "nccl") return make_staged_reducer(*device_, exchange_);
    std::string id;
    together(exchange_, [&] {
      if (exchange_.is_chief()) id = gpu_->plugin().make_nccl_id();
    });
    const LinkOptions options{text_from_chief(exchange_, id),
                              exchange_.rank(),
                              exchange_.size(),
                              timeout,
                              [this] { return exchange_.is_interrupted(); },
                              job_.wire_is_bf16 ? kMostBucketBytes / kFloatBytes : 0};
    std::unique_ptr<Reducer> reducer;
    together(exchange_, [&] { reducer = gpu_->plugin().make_nccl_reducer(*device_, options); });
    return reducer;
  }

  MemoryRoom tightest_card() const {
    Index own = 0;
    together(exchange_, [&] { own = device_->free_bytes(); });
    const std::vector<Index> free = gather(exchange_, own);
    std::vector<MemoryRoom> rooms;
    rooms.reserve(seats_.size());
    for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
      rooms.push_back({free[rank], sharers_of(seats_[rank]),
                       fmt::format("free on the GPU of rank {} on {}", rank,
                                   machine_.ranks[rank].host.data())});
    }
    return std::ranges::min(rooms, {}, [](const MemoryRoom& r) { return r.bytes / r.ranks; });
  }

  const Job& job_;
  const Machine& machine_;
  Exchange& exchange_;
  std::optional<Gpu> gpu_;
  std::vector<CardSeat> seats_;
  std::unique_ptr<Device> device_;
  std::optional<Link> link_;
  Traits traits_;
};

}  // namespace

std::unique_ptr<Engine> make_gpu_engine(const Job& job, const Machine& machine,
                                        Exchange& exchange) {
  return std::make_unique<GpuEngine>(job, machine, exchange);
}

}  // namespace trainerd
