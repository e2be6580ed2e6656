#include "daemon/train/gpu/tuning.h"

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "models/plan/candidates.h"

namespace trainerd::train {
namespace {

void report_choices(const Choices& choices, Mode mode, double seconds) {
  using Outcome = Verdict::Outcome;
  log_info(fmt::format(
      "candidates: {} kept, {} slower, {} wrong, {} not available, for {} ({} in {:.1f} s)",
      choices.count(Outcome::kept), choices.count(Outcome::slower), choices.count(Outcome::wrong),
      choices.count(Outcome::unavailable), mode == Mode::training ? "training" : "validation",
      count_of(choices.trials, "new trial"), seconds));
  if (choices.faults.empty()) return;
  const Index others = std::ssize(choices.faults) - 1;
  log_warning_from_any_rank(
      fmt::format("a candidate is wrong on this GPU, so the plain form is used. It is {}{}",
                  choices.faults[0], others > 0 ? fmt::format("; and {} more", others) : ""));
}

void apply_candidates(const Workload& workload, const Device& device,
                      const launch::MemoryBudget& room, Mode mode, Plan& plan) {
  const Stopwatch stopwatch;
  const Choices choices =
      choose_candidates({workload.model, device, plan.samples, mode, !workload.config.deterministic,
                         workload.config.records_steps});
  Plan fused = make_plan(workload.model, device, plan.samples, mode, choices.graph, Ports::reused);
  if (fused.arena_bytes <= plan.arena_bytes ||
      room.holds(workload.device_bytes(fused.arena_bytes))) {
    plan = std::move(fused);
    report_choices(choices, mode, stopwatch.seconds());
    return;
  }
  const std::string shortage = fmt::format(
      "the candidates need {} more GPU memory than the plain kernels, which is not free",
      format_bytes(fused.arena_bytes - plan.arena_bytes));
  // Free memory must not decide a deterministic run's bits.
  if (workload.config.deterministic)
    throw BadInput("{}. Lower --batch_size, or give --nogpu_candidates", shortage);
  log_warning_from_any_rank(shortage +
                            ", so none is used. A smaller --batch_size leaves them room");
}

}  // namespace

Plans tuned_plans(const Workload& workload, const Device& device, const launch::MemoryBudget& room,
                  Plans plans) {
  for (auto entry = plans.begin(); entry != plans.end(); ++entry) {
    const Mode mode = entry->first.first;
    const auto next = std::next(entry);
    const bool is_largest = next == plans.end() || next->first.first != mode;
    if (is_largest && device.options().tries_candidates)
      apply_candidates(workload, device, room, mode, entry->second);
    entry->second.tune();
  }
  return plans;
}

}  // namespace trainerd::train
