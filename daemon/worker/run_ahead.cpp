#include "daemon/worker/run_ahead.h"

#include <cmath>
#include <deque>

#include "base/checksum.h"
#include "base/stopwatch.h"
#include "daemon/worker/served_update.h"

namespace trainerd {
namespace {

using Kind = Store::Call::Kind;

constexpr Index kPartLength = Store::kPartBytes / kFloatBytes;

// One for each part of each row of the state.
std::vector<Store::Call> calls_for(Kind kind, const Model& model, const Optimizer& optimizer,
                                   std::span<float> state) {
  std::vector<Store::Call> calls;
  const auto add_row = [&](int row, std::span<float> values) {
    for (Index i = 0; i * kPartLength < std::ssize(values); ++i) {
      const std::span<std::byte> bytes =
          std::as_writable_bytes(part(values, piece(i, kPartLength, std::ssize(values))));
      calls.push_back(kind == Kind::put ? Store::Call{kind, i, row, bytes}
                                        : Store::Call{kind, i, row, {}, bytes});
    }
  };
  add_row(kServedWeights, state.first(model.summed_size));
  for (int slot = 0; slot < std::ssize(optimizer.slots()); ++slot) {
    add_row(kServedSlots + slot, part(state, optimizer.slot_range(slot)));
  }
  return calls;
}

class RunAhead final : public Stepper {
 public:
  RunAhead(const Workload& workload, Worker& worker, Exchange& exchange, const Position& start,
           Course course);
  RunAhead(const RunAhead&) = delete;
  RunAhead& operator=(const RunAhead&) = delete;
  ~RunAhead() override {
    if (!rounds_.empty()) exchange_.abort();
  }

  // The servers have applied the step by then, and each worker has skipped its own share if need
  // be.
  Outcome compute(const Position& at) override;
  void commit(const Position& /*at*/) override {}
  bool skip(const Outcome& /*outcome*/) override {
    settle();
    return false;
  }
  void refresh() override { fetch_state(store_, workload_.model, worker_); }
  void settle() override;

 private:
  struct Round {
    std::vector<Outcome> outcomes;
    Findings findings{};
    Exchange::Ticket ticket = 0;
  };

  bool is_barrier(const Position& at) const;
  void send_next();
  void update_servers(const Position& at, const std::vector<Range>& slices);

  Workload workload_;
  Worker& worker_;
  Exchange& exchange_;
  Store& store_;
  Course course_;
  Position next_;
  std::deque<Round> rounds_;
  double waited_seconds_ = 0;
  bool is_pausing_ = false;
};

RunAhead::RunAhead(const Workload& workload, Worker& worker, Exchange& exchange,
                   const Position& start, Course course)
    : workload_(workload),
      worker_(worker),
      exchange_(exchange),
      store_(*exchange.store()),
      course_(std::move(course)),
      next_(start) {
  if (exchange.is_chief()) {
    const std::vector<Treatment> treatments = worker.optimizer().treatments();
    worker.state();
    worker.load([&](std::span<float> state) {
      std::vector<Store::Call> calls =
          calls_for(Kind::put, workload.model, worker.optimizer(), state);
      for (Index i = 0; i * kPartLength < workload.model.summed_size; ++i) {
        const Range grains = piece(i, kPartLength / kGrainLength, std::ssize(treatments));
        calls.push_back({Kind::put, i, kServedTreatments, part(bytes_of(treatments), grains)});
      }
      store_.call(calls, "");
    });
  }
  together(exchange, [] {});
}

Outcome RunAhead::compute(const Position& /*at*/) {
  while (rounds_.empty() || (std::ssize(rounds_) <= workload_.job.max_staleness &&
                             !is_barrier(next_) && !is_pausing_)) {
    send_next();
  }
  const Stopwatch wait;
  exchange_.wait(rounds_.front().ticket);
  waited_seconds_ += wait.seconds();
  const Round round = std::move(rounds_.front());
  rounds_.pop_front();
  if (rounds_.empty() && is_barrier(next_)) refresh();
  Outcome all = worker_.agree(round.outcomes, round.findings);
  // A pause waits for the steps that are under way, so that none is applied twice.
  is_pausing_ = is_pausing_ || all.wishes.pause;
  all.wishes.pause = is_pausing_ && rounds_.empty();
  return all;
}

// A validation must see the same weights on all workers.
bool RunAhead::is_barrier(const Position& at) const {
  return at.step == course_.last_step || workload_.validates_at(at);
}

void RunAhead::send_next() {
  const Stopwatch whole;
  const Position at = std::exchange(next_, workload_.epochs().after(next_));
  Findings findings;
  Outcome own = worker_.compute_own(at, findings);
  const Stopwatch sending;
  const std::vector<Range> slices = worker_.own_slices(workload_.epochs().batch_at(at).size());
  own.is_finite &= std::isfinite(own.score.loss);
  if (!own.is_finite) {
    own.is_finite = worker_.skip(own);
  } else if (!findings.error && !slices.empty()) {
    update_servers(at, slices);
  }
  own.wishes = course_.wishes_at(at);
  own.time.exchange = sending.seconds() + waited_seconds_;
  own.time.total = whole.seconds() + std::exchange(waited_seconds_, 0);
  Round& round =
      rounds_.emplace_back(Round{std::vector(exchange_.size(), own), std::move(findings)});
  round.ticket = exchange_.start(AllGather{std::as_writable_bytes(std::span(round.outcomes))});
}

// A share of a step is the mean of its samples at that share of the rate. So all shares together go
// as far as one synchronous step, with any optimizer.
void RunAhead::update_servers(const Position& at, const std::vector<Range>& slices) {
  double samples = 0;
  double lone = 0;
  for (const Range slice : slices) {
    samples += static_cast<double>(slice.size());
    lone += slice.size() == 1 ? 1 : 0;
  }
  const double share = samples / static_cast<double>(workload_.epochs().batch_at(at).size());
  const Index update = at.step * exchange_.size() + exchange_.rank();
  ServedRecipe recipe{worker_.next_commit(update, share * course_.rate_at(at), lone / samples),
                      static_cast<float>(1 / share)};
  recipe.commit.gradient_factor *= recipe.statistics_factor;
  const std::span<const float> sum = worker_.own_sum();
  worker_.load([&](std::span<float> state) {
    std::vector<Store::Call> calls;
    for (Index i = 0; i * kPartLength < std::ssize(sum); ++i) {
      const Range range = piece(i, kPartLength, std::ssize(sum));
      calls.push_back({Kind::update, i, kServedWeights, std::as_bytes(part(sum, range)),
                       std::as_writable_bytes(part(state, range))});
    }
    store_.call(calls, {reinterpret_cast<const char*>(&recipe), sizeof recipe});
  });
}

void RunAhead::settle() {
  if (!rounds_.empty()) exchange_.wait(rounds_.back().ticket);
  rounds_.clear();
}

}  // namespace

std::unique_ptr<Stepper> make_run_ahead(const Workload& workload, Worker& worker,
                                        Exchange& exchange, const Position& start,
                                        Stepper::Course course) {
  return std::make_unique<RunAhead>(workload, worker, exchange, start, std::move(course));
}

void fetch_state(Store& store, const Model& model, Worker& worker) {
  worker.load([&](std::span<float> state) {
    store.call(calls_for(Kind::get, model, worker.optimizer(), state), "");
  });
}

}  // namespace trainerd
