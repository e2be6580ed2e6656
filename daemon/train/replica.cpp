#include "daemon/train/replica.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/train/step/async_stepper.h"

namespace trainerd::train {

ReplicaVersion Replica::own_version() const {
  if (!has_state_) return {};
  // Independent workers' weights differ by design, and a single worker has nothing to compare with.
  const bool is_comparable = run_.config.sums_over_workers && exchange_.size() > 1;
  return {progress.at.step, is_comparable ? crc32c(std::as_bytes(worker_.state())) : 0};
}

bool Replica::synchronize(const std::function<void()>& before_rollback) {
  exchange_.activity.set("comparing its weights");
  const std::vector<ReplicaVersion> versions = all_gather(exchange_, own_version());
  const StateSyncPlan plan = plan_state_sync(versions);
  std::string why = reason_to_roll_back(plan);
  const int source = plan.source;

  const auto servers = source >= 0 ? broadcast(exchange_, source, servers_) : std::nullopt;
  const bool servers_survive =
      servers == run_.generation(exchange_).servers && exchange_.store() != nullptr;
  if (servers && !servers_survive) why = "a server's part of the weights is lost";

  if (!why.empty() && roll_back(why, source >= 0, before_rollback)) {
    copy_from(0, exchange_.is_chief());
    return true;
  }
  // A generation may have ended when only some workers had the result of a validation.
  const std::vector<config::ValidationHistory> histories =
      all_gather(exchange_, has_state_ ? worker_.validation_history : config::ValidationHistory());
  const auto newest = std::ranges::max_element(histories, {}, &config::ValidationHistory::step);
  worker_.validation_history = *newest;
  if (newest->step >= 0) copy_thresholds_from(static_cast<int>(newest - histories.begin()));
  share_bad_records();
  if (servers_survive && exchange_.rank() == source)
    fetch_state(*exchange_.store(), run_.model, worker_);
  if (servers || plan.needs_copy) {
    const ReplicaVersion& own = versions[exchange_.rank()];
    const bool is_same_as_source =
        !servers && own.step == versions[source].step && own.checksum == versions[source].checksum;
    copy_from(source, exchange_.rank() == source || is_same_as_source);
  }
  return false;
}

// A generation may have ended when only some workers had heard of a bad record.
void Replica::share_bad_records() {
  const std::vector<Index> counts = all_gather(exchange_, worker_.bad_records.count());
  if (std::ranges::count(counts, counts[0]) == std::ssize(counts)) return;
  for (const std::string& known : all_gather_text(exchange_, worker_.bad_records.serialize()))
    worker_.bad_records.merge(known);
}

std::string Replica::reason_to_roll_back(const StateSyncPlan& plan) {
  constexpr int kMaxCorruptions = 3;
  if (plan.source < 0) return "no worker is left that has the weights";
  if (plan.corrupt.empty()) return "";
  const std::vector<Member> members = run_.generation(exchange_).members;
  const auto name = [&](int rank) {
    return fmt::format("worker {} on {}", members[rank].index, members[rank].host);
  };
  std::vector<std::string> names;
  std::ranges::transform(plan.corrupt, std::back_inserter(names), name);
  const std::string mismatch = fmt::format(
      "the weights of {} differ from those of {}", join(names, ", "),
      plan.is_tie ? name(plan.source) + ", and no majority says which are right" : "the others");
  log_warning(mismatch + ". Memory or a GPU may be faulty");

  if (plan.is_tie || std::ranges::count(plan.corrupt, exchange_.rank()) > 0) ++corruptions_;
  const std::string error = fmt::format("{} times now, {}", kMaxCorruptions, mismatch);
  if (plan.is_tie && broadcast_from_chief(exchange_, corruptions_) >= kMaxCorruptions)
    throw SharedError(ExitStatus::failed, error);
  if (!plan.is_tie && corruptions_ >= kMaxCorruptions) throw Failure("{}", error);
  // Every worker has applied the gradients that came from the wrong weights.
  return plan.is_tie || run_.config.deterministic ? "recent steps may be wrong" : "";
}

bool Replica::roll_back(const std::string& why, bool can_do_without,
                        const std::function<void()>& before) {
  const Position& start = run_.origin.start;
  std::optional<store::SavedRun> saved;
  with_shared_errors(exchange_, [&] {
    if (!exchange_.is_chief()) return;
    before();
    if (claim_.folder() != nullptr) saved = claim_.folder()->find_run();
    const bool may_start_over = start.step == 0 && !run_.config.fits_head && !claim_.is_stand_in();
    if (saved || can_do_without || may_start_over) return;
    throw Failure("{}, and none of them sees a checkpoint. The same command resumes", why);
  });
  if (!broadcast_from_chief(exchange_, saved.has_value()) && can_do_without) {
    log_warning(why + ", but there is no checkpoint to go back to");
    return false;
  }
  has_state_ = false;
  with_shared_errors(exchange_, [&] {
    if (!exchange_.is_chief()) return;
    exchange_.activity.set("waiting for a checkpoint to be read");
    restore(worker_, saved, run_.config, run_.data.classes, run_.model);
    // A worker that has only just joined has not seen the bad records of the steps so far.
    if (saved && saved->record.data == run_.data.fingerprint)
      worker_.bad_records.merge(saved->record.bad_records);
    const bool is_past_start = saved && saved->record.position.step != start.step;
    progress = {is_past_start ? saved->record.position : start};
    servers_.reset();
    has_state_ = true;
    log_warning(fmt::format("{}. Going back to step {}", why, progress.at.step));
  });
  return true;
}

void Replica::copy_thresholds_from(int source) {
  if (worker_.task().info().kind == TaskKind::multilabel)
    worker_.thresholds = broadcast_vector(exchange_, source, worker_.thresholds);
}

// A copy that is cut short leaves a mixture of two states, which is valid only if they were equal.
void Replica::copy_from(int source, bool is_same_as_source) {
  const RunProgress source_progress = broadcast(exchange_, source, progress);
  const std::optional<LossScale> loss_scale = broadcast(exchange_, source, worker_.loss_scale);
  const config::ValidationHistory history =
      broadcast(exchange_, source, worker_.validation_history);
  worker_.bad_records.merge(broadcast_text(exchange_, source, worker_.bad_records.serialize()));
  copy_thresholds_from(source);
  if (is_same_as_source) worker_.state();  // This brings a GPU's state to the host.
  has_state_ = is_same_as_source;
  // The residuals belong to the state that is replaced.
  if (!is_same_as_source && worker_.power_sgd) worker_.power_sgd->load_residuals({});
  worker_.load([&](std::span<float> state) {
    broadcast_bytes(exchange_, source, std::as_writable_bytes(state));
  });
  progress = source_progress;
  worker_.loss_scale = loss_scale;
  worker_.validation_history = history;
  servers_.reset();
  has_state_ = true;
}

}  // namespace trainerd::train
