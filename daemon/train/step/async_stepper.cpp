#include "daemon/train/step/async_stepper.h"

#include <cmath>
#include <deque>

#include "base/stopwatch.h"
#include "daemon/train/step/server_update.h"

namespace trainerd::train {
namespace {

using Call = ParameterStore::Call;

constexpr Index kPartLength = ParameterStore::kPartBytes / kFloatBytes;

// Appends a call for each part of one row. A constant row is put, and a writable one is fetched.
template <class T>
void add_calls(std::vector<Call>& calls, int row, std::span<T> values, Index part_length) {
  for (Index i = 0; i * part_length < std::ssize(values); ++i) {
    const std::span<T> one = part(values, piece(i, part_length, std::ssize(values)));
    if constexpr (std::is_const_v<T>) {
      calls.push_back({Call::Kind::put, i, row, std::as_bytes(one)});
    } else {
      calls.push_back({Call::Kind::get, i, row, {}, std::as_writable_bytes(one)});
    }
  }
}

template <class Float>
std::vector<Call> calls_for(std::span<Float> state, const Model& model,
                            const Optimizer& optimizer) {
  std::vector<Call> calls;
  add_calls(calls, kWeightsRow, state.first(model.summed_size), kPartLength);
  for (int slot = 0; slot < std::ssize(optimizer.slots()); ++slot)
    add_calls(calls, kFirstSlotRow + slot, part(state, optimizer.slot_range(slot)), kPartLength);
  return calls;
}

class AsyncStepper final : public Stepper {
 public:
  AsyncStepper(const Workload& workload, Worker& worker, Exchange& exchange, const Position& start,
               Options options)
      : workload_(workload),
        worker_(worker),
        exchange_(exchange),
        options_(std::move(options)),
        next_(start) {}
  // An all-gather that is under way would write to the freed results.
  ~AsyncStepper() override {
    if (!pending_.empty() && !is_drained_) exchange_.abort();
  }

  StepOutcome step(const Position& /*at*/) override {
    while (pending_.empty() || (std::ssize(pending_) <= workload_.config.max_staleness &&
                                !is_barrier(next_) && !is_pausing_)) {
      run_ahead();
    }
    const Stopwatch wait;
    exchange_.wait(pending_.front().ticket);
    exchange_seconds_ += wait.seconds();
    const PendingStep oldest = std::move(pending_.front());
    pending_.pop_front();
    if (pending_.empty() && is_barrier(next_)) synchronize(true);
    StepResult all = worker_.combine(oldest.results, oldest.input_errors);
    if (!all.is_finite) drain();  // The run ends here.
    // A pause waits for the steps that are in flight, so that none is applied twice.
    is_pausing_ = is_pausing_ || all.requests.pause;
    all.requests.pause = is_pausing_ && pending_.empty();
    return {all};
  }

  void synchronize(bool needs_state) override {
    drain();
    if (needs_state) fetch_state(*exchange_.store(), workload_.model, worker_);
  }

 private:
  struct PendingStep {
    std::vector<StepResult> results;
    InputErrors input_errors;
    Exchange::Ticket ticket = 0;
  };

  // A validation must see the same weights on all workers, so none runs past it.
  bool is_barrier(const Position& at) const {
    return at.step == options_.last_step || workload_.validates_at(at);
  }

  void drain() {
    if (!pending_.empty()) exchange_.wait(pending_.back().ticket);
    is_drained_ = true;
  }

  // Takes this worker's next step, and starts the all-gather of its result.
  void run_ahead() {
    const Stopwatch stopwatch;
    const double waited_seconds = exchange_seconds_;
    const Position at = std::exchange(next_, workload_.epochs().after(next_));
    auto [own, overflowed] = worker_.step(at, *this);
    own.is_finite |= overflowed;  // An overflow concerns only this worker's loss scale.
    own.requests = options_.requests_at(at);
    own.time.exchange = std::exchange(exchange_seconds_, 0);
    own.time.total = stopwatch.seconds() + waited_seconds;
    pending_.push_back({std::vector(exchange_.size(), own), std::exchange(input_errors_, {})});
    is_drained_ = false;
    pending_.back().ticket =
        exchange_.start(AllGather{std::as_writable_bytes(std::span(pending_.back().results))});
  }

  // Each worker decides alone whether to send its gradients. The others learn of it later.
  StepResult agree(const Position& /*at*/, StepResult own, const InputErrors& errors) override {
    input_errors_ = errors;
    own.is_finite &= std::isfinite(own.score.loss);
    own.reducer_failed = false;  // Nothing was all-reduced, so the GPU was only slow.
    return own;
  }

  // A worker sends the mean gradient of its samples, with the learning rate times its share of the
  // batch. All workers' updates together then go as far as one synchronous step, in any optimizer.
  void update(const Position& at) override {
    const Stopwatch stopwatch;
    double samples = 0;
    double single = 0;
    for (const Range slice : worker_.own_slices(workload_.samples_at(at))) {
      samples += static_cast<double>(slice.size());
      single += slice.size() == 1 ? 1 : 0;
    }
    if (samples == 0 || input_errors_.error) return;
    const double share = samples / static_cast<double>(workload_.samples_at(at));
    const Index count = at.step * exchange_.size() + exchange_.rank();
    ServerUpdate update{
        worker_.next_commit(count, share * options_.learning_rate_at(at), single / samples),
        static_cast<float>(1 / share)};
    update.commit.gradient_factor *= update.statistics_factor;
    const std::span<const float> gradients = worker_.gradients_on_host();
    worker_.load([&](std::span<float> state) {
      std::vector<Call> calls;
      for (Index i = 0; i * kPartLength < std::ssize(gradients); ++i) {
        const Range range = piece(i, kPartLength, std::ssize(gradients));
        calls.push_back({Call::Kind::update, i, kWeightsRow, std::as_bytes(part(gradients, range)),
                         std::as_writable_bytes(part(state, range))});
      }
      exchange_.store()->call(calls, {reinterpret_cast<const char*>(&update), sizeof update});
    });
    exchange_seconds_ += stopwatch.seconds();
  }

  Workload workload_;
  Worker& worker_;
  Exchange& exchange_;
  Options options_;
  Position next_;
  std::deque<PendingStep> pending_;
  InputErrors input_errors_;     // These belong to the step that is being taken.
  double exchange_seconds_ = 0;  // No result has reported this time yet.
  bool is_drained_ = true;
  bool is_pausing_ = false;
};

}  // namespace

std::unique_ptr<Stepper> make_async_stepper(const Workload& workload, Worker& worker,
                                            Exchange& exchange, const Position& start,
                                            Stepper::Options options) {
  if (exchange.is_chief()) {
    const std::vector<ParameterKind> kinds = worker.optimizer().parameter_kinds();
    std::vector<Call> calls = calls_for(worker.state(), workload.model, worker.optimizer());
    add_calls(calls, kKindsRow, std::span(kinds), kPartLength / kParameterAlignment);
    exchange.store()->call(calls, "");
  }
  with_shared_errors(exchange,
                     [] {});  // No worker may send an update before the servers have the state.
  return std::make_unique<AsyncStepper>(workload, worker, exchange, start, std::move(options));
}

void fetch_state(ParameterStore& store, const Model& model, Worker& worker) {
  worker.load(
      [&](std::span<float> state) { store.call(calls_for(state, model, worker.optimizer()), ""); });
}

}  // namespace trainerd::train
