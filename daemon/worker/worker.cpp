#include "daemon/worker/worker.h"

#include <cmath>

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "daemon/worker/link_probe.h"

namespace trainerd {

Worker::Worker(const Workload& workload, Exchange& exchange, Accelerator accelerator)
    : workload_(workload),
      job_(workload.job),
      exchange_(exchange),
      optimizer_(workload.model, job_.optimizer),
      balancer_(workload.slices(), exchange.size()),
      share_(balancer_.share_of(exchange.rank(), job_.batch_size)),
      input_(workload, share_, std::move(accelerator)) {}

void Worker::bind(Plans&& plans, std::span<std::byte> arena, std::span<float> state,
                  std::span<float> sum) {
  for (auto& [size, plan] : plans) {
    const ProgramMemory memory{
        arena, size.first == Mode::inference ? optimizer_.result_in(state) : state, sum};
    programs_.try_emplace(size, workload_.model, workload_.backend, std::move(plan), memory);
  }
  if (job_.optimizer.has_stages())
    stages_.emplace(workload_.model, optimizer_, workload_.backend, state, sum);
}

Outcome Worker::compute(const Position& at, const std::function<Wishes()>& wishes) {
  for (;; restore_link()) {
    Stopwatch stopwatch;
    Findings findings;
    Outcome own = compute_own(at, findings);
    own.wishes = wishes();
    own.time.total = stopwatch.lap() + agreement_seconds_;
    own.time.exchange += agreement_seconds_;
    const std::vector<Outcome> outcomes = gather(exchange_, own);
    agreement_seconds_ = stopwatch.lap();
    trace.mark("exchange", "agree");
    const Outcome all = agree(outcomes, findings);
    if (!all.lost_link) return all;
  }
}

Outcome Worker::compute_own(const Position& at, Findings& findings) {
  exchange_.activity.set("computing a step");
  Outcome own = sum_step(at);
  if (workload_.is_on_gpu) trace.mark("gpu", "compute and sum");
  findings = std::exchange(findings_, {});
  own.has_findings = !findings.is_empty();
  return own;
}

Outcome Worker::agree(std::span<const Outcome> outcomes, const Findings& own) {
  Outcome all;
  for (const Outcome& other : outcomes) {
    all.score += other.score;
    all.is_finite &= other.is_finite;
    all.wishes |= other.wishes;
    all.is_timed &= other.is_timed;
    all.lost_link |= other.lost_link;
    all.has_findings |= other.has_findings;
    all.time += other.time;
    all.longest_input_seconds = std::max(all.longest_input_seconds, other.time.input);
  }
  if (all.has_findings) share_findings(own);
  all.is_finite &= std::isfinite(all.score.loss);
  if (all.is_timed && !all.lost_link && outcomes.size() > 1) balance(outcomes);
  return all;
}

void Worker::balance(std::span<const Outcome> outcomes) {
  std::vector<Balancer::Effort> efforts;
  efforts.reserve(outcomes.size());
  for (const Outcome& one : outcomes) {
    efforts.push_back({one.score.samples / static_cast<double>(job_.batch_size),
                       one.time.total - one.time.exchange});
  }
  if (!balancer_.observe(efforts)) return;
  log_info(fmt::format("the workers' speeds have them take {} of a step's slices",
                       join(balancer_.counts(), ", ")));
  take_share();
}

void Worker::regroup() {
  reconnect();
  findings_ = {};
  agreement_seconds_ = 0;
  balancer_ = {workload_.slices(), exchange_.size()};
  take_share();
}

void Worker::take_share() {
  share_ = balancer_.share_of(exchange_.rank(), job_.batch_size);
  make_room(balancer_.counts()[exchange_.rank()]);
  input_.restart(share_);
}

void Worker::commit(const Position& at, double rate) {
  const Index samples = workload_.epochs().batch_at(at).size();
  const Index lone = job_.batch_size == 1 ? samples : Index{samples % job_.batch_size == 1};
  const Commit commit =
      next_commit(at.step, rate, static_cast<double>(lone) / static_cast<double>(samples));
  apply(stages_ ? stages_->before(commit) : commit);
  if (stages_) stages_->after(at.step);
  trace.mark("update", "update");
}

Commit Worker::next_commit(Index count, double rate, double lone_share) {
  Commit commit = optimizer_.commit_at(count, rate, lone_share);
  if (loss_scale) {
    commit.gradient_factor = 1 / loss_scale->factor();
    loss_scale = loss_scale->after_calm_step();
  }
  return commit;
}

bool Worker::skip(const Outcome& outcome) {
  if (!loss_scale || !loss_scale->can_shrink() || !std::isfinite(outcome.score.loss)) return false;
  loss_scale = loss_scale->after_overflow();
  return true;
}

void Worker::share_findings(const Findings& own) {
  try {
    together(exchange_, [&] {
      if (own.error) throw Error(*own.error);
    });
  } catch (const SharedError& error) {
    throw InputFailure(error.status(), error.what());
  }
  bad_records.add(decode_bad_samples(join(gather_text(exchange_, encode(own.bad)), "")));
}

Evaluation Worker::validate() {
  validated_ = {};
  class_tallies_.assign(2 * job_.classes, 0);
  input_.begin_validation();
  validate_own_slices();
  share_findings(std::exchange(findings_, {}));

  Evaluation all;
  for (const Score& other : gather(exchange_, validated_)) all += other;
  exchange_.run(Sum{std::span(class_tallies_)});
  double classes = 0;
  for (Index label = 0; label < job_.classes; ++label) {
    const auto samples = static_cast<double>(class_tallies_[2 * label]);
    if (samples == 0) continue;
    all.balanced_top1 += static_cast<double>(class_tallies_[2 * label + 1]) / samples;
    ++classes;
  }
  if (classes == 0) throw InputFailure(ExitStatus::bad_input, "no validation image can be read");
  all.balanced_top1 /= classes;
  return all;
}

void Worker::count_validated(std::span<const Target> targets, std::span<const float> losses,
                             std::span<const std::int32_t> label_ranks) {
  validated_ += Score::of(targets, losses, label_ranks);
  for (std::size_t n = 0; n < targets.size(); ++n) {
    if (targets[n].total() == 0) continue;
    ++class_tallies_[2 * targets[n].label];
    if (label_ranks[n] == 0) ++class_tallies_[2 * targets[n].label + 1];
  }
}

void Worker::fit_to_link(StepSum& sum, Reducer& reducer, const std::function<void()>& await) const {
  if (!job_.sums_over_workers || exchange_.size() == 1) return;
  const LinkSpeed link = measure_link(reducer, workload_.backend, sum.values(), await);
  sum.fit_to(link, exchange_.size());
  std::vector<std::string> factored;
  for (const Bucket& bucket : sum.buckets()) {
    if (bucket.factored != nullptr) factored.push_back(bucket.factored->name);
  }
  log_info(fmt::format("a sum takes {:.2f} ms and goes at {:.0f} MB/s, so a step has {}{}{}",
                       1e3 * link.latency_seconds, link.bytes_per_second / 1e6,
                       count_of(std::ssize(sum.buckets()), "bucket"),
                       factored.empty() ? "" : ", with the factors of ", join(factored, ", ")));
}

float Worker::sample_weight(Index batch_size) const {
  return (loss_scale ? loss_scale->factor() : 1) / static_cast<float>(batch_size);
}

}  // namespace trainerd
