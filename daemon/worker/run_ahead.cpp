#include "daemon/worker/run_ahead.h"

#include <cmath>

#include "base/checksum.h"
#include "base/stopwatch.h"
#include "daemon/worker/served_update.h"

namespace trainerd {
namespace {

using Kind = Store::Call::Kind;

constexpr Index kPartLength = Store::kPartBytes / kFloatBytes;

}  // namespace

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
    worker.load([&](std::span<float> state) {
      std::vector<Store::Call> calls = calls_for(Kind::put, state);
      for (Index i = 0; i * kPartLength < workload.model.summed_size; ++i) {
        const Range grains = piece(i, kPartLength / kGrainLength, std::ssize(treatments));
        calls.push_back({Kind::put, i, kServedTreatments, part(bytes_of(treatments), grains)});
      }
      store_.call(calls, "");
    });
  }
  together(exchange, [] {});
}

RunAhead::~RunAhead() {
  if (!rounds_.empty()) exchange_.abort();
}

Outcome RunAhead::step() {
  while (rounds_.empty() ||
         (std::ssize(rounds_) <= workload_.job.max_staleness && !is_barrier(next_))) {
    send_next();
  }
  const Stopwatch wait;
  exchange_.wait(rounds_.front().ticket);
  waited_seconds_ += wait.seconds();
  const Round round = std::move(rounds_.front());
  rounds_.pop_front();
  if (rounds_.empty() && is_barrier(next_)) refresh();
  return worker_.agree(round.outcomes, round.findings);
}

// A validation must see the same weights on all workers.
bool RunAhead::is_barrier(const Position& at) const {
  return at.step == course_.last_step || (at.offset == 0 && workload_.data.validation);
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
  own.stop_requested = course_.wants_stop();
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

void RunAhead::refresh() {
  worker_.load([&](std::span<float> state) { store_.call(calls_for(Kind::get, state), ""); });
}

void RunAhead::settle() {
  if (!rounds_.empty()) exchange_.wait(rounds_.back().ticket);
  rounds_.clear();
}

std::vector<Store::Call> RunAhead::calls_for(Kind kind, std::span<float> state) const {
  const Optimizer& optimizer = worker_.optimizer();
  std::vector<Store::Call> calls;
  const auto add_row = [&](int row, std::span<float> values) {
    for (Index i = 0; i * kPartLength < std::ssize(values); ++i) {
      const std::span<std::byte> bytes =
          std::as_writable_bytes(part(values, piece(i, kPartLength, std::ssize(values))));
      calls.push_back(kind == Kind::put ? Store::Call{kind, i, row, bytes}
                                        : Store::Call{kind, i, row, {}, bytes});
    }
  };
  add_row(kServedWeights, state.first(workload_.model.summed_size));
  for (int slot = 0; slot < std::ssize(optimizer.slots()); ++slot) {
    add_row(kServedSlots + slot, part(state, optimizer.slot_range(slot)));
  }
  return calls;
}

}  // namespace trainerd
