#include "daemon/run/replica.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/worker/run_ahead.h"

namespace trainerd {
namespace {

constexpr int kMostCorruptions = 3;

}  // namespace

Standing Replica::standing() const {
  if (!has_state_) return {};
  // Otherwise the workers' weights differ by design, or there is nothing to compare with.
  const bool is_shared = setup_.job.sums_over_workers && setup_.exchange.size() > 1;
  return {progress.at.step, is_shared ? crc32c(std::as_bytes(setup_.worker->state())) : 0};
}

bool Replica::settle(const std::function<void()>& before_going_back) {
  Exchange& exchange = setup_.exchange;
  exchange.activity.set("comparing its weights");
  const std::vector<Standing> standings = gather(exchange, standing());
  const Settlement settlement = trainerd::settle(standings);
  std::string why = judge(settlement);
  const int source = settlement.source;

  const auto servers = source >= 0 ? from_rank(exchange, source, served_by_) : std::nullopt;
  const bool are_kept = servers == setup_.generation().servers && exchange.store() != nullptr;
  if (servers && !are_kept) why = "a server's part of the weights is lost";

  if (!why.empty() && go_back(why, source >= 0, before_going_back)) {
    copy_from(0, exchange.is_chief());
    return true;
  }
  // A generation may have ended when only some had the result of a validation.
  TrackRecord& track_record = setup_.worker->track_record;
  track_record = std::ranges::max(gather(exchange, has_state_ ? track_record : TrackRecord()), {},
                                  &TrackRecord::step);
  if (are_kept && exchange.rank() == source) {
    fetch_state(*exchange.store(), setup_.model, *setup_.worker);
  }
  if (servers || settlement.needs_copy) {
    const Standing& own = standings[exchange.rank()];
    const bool is_like_source = own.step == standings[source].step && !servers &&
                                own.checksum == standings[source].checksum;
    copy_from(source, exchange.rank() == source || is_like_source);
  }
  return false;
}

std::string Replica::judge(const Settlement& settlement) {
  if (settlement.source < 0) return "no worker is left that has the weights";
  if (settlement.corrupt.empty()) return "";
  const int rank = setup_.exchange.rank();
  const std::vector<Member> members = setup_.generation().members;
  const auto name = [&](int one) {
    return fmt::format("worker {} on {}", members[one].index, members[one].host);
  };
  std::vector<std::string> names;
  std::ranges::transform(settlement.corrupt, std::back_inserter(names), name);
  const std::string finding = fmt::format(
      "the weights of {} differ from those of {}", join(names, ", "),
      settlement.is_tie ? name(settlement.source) + ", and no majority says which are right"
                        : "the others");
  log_warning(finding + ". Suspect memory or a GPU");

  const bool is_suspect = settlement.is_tie || std::count(settlement.corrupt.begin(),
                                                          settlement.corrupt.end(), rank) > 0;
  corruptions_ += is_suspect ? 1 : 0;
  const std::string verdict = fmt::format("{} times now, {}", kMostCorruptions, finding);
  if (settlement.is_tie && from_chief(setup_.exchange, corruptions_) >= kMostCorruptions) {
    throw SharedError(ExitStatus::failed, verdict);
  }
  if (!settlement.is_tie && corruptions_ >= kMostCorruptions) throw Failure("{}", verdict);
  // The wrong weights gave gradients, which all have applied.
  return settlement.is_tie || setup_.job.deterministic ? "the steps since may be wrong" : "";
}

bool Replica::go_back(const std::string& why, bool has_other_way,
                      const std::function<void()>& before) {
  Exchange& exchange = setup_.exchange;
  std::optional<SavedRun> saved;
  together(exchange, [&] {
    if (!exchange.is_chief()) return;
    before();
    if (setup_.folder) saved = setup_.folder->find_run();
    const bool may_start_over = setup_.start.step == 0 && !setup_.has_stand_in_folder;
    if (saved || has_other_way || may_start_over) return;
    throw Failure("{}, and none of them sees a checkpoint. The same command resumes", why);
  });
  if (!from_chief(exchange, saved.has_value()) && has_other_way) {
    log_warning(why + ", but there is no checkpoint to go back to");
    return false;
  }
  has_state_ = false;
  together(exchange, [&] {
    if (!exchange.is_chief()) return;
    read(saved);
    log_warning(fmt::format("{}. Going back to step {}", why, progress.at.step));
  });
  return true;
}

void Replica::read(const std::optional<SavedRun>& saved) {
  setup_.exchange.activity.set("waiting for a checkpoint to be read");
  Worker& worker = *setup_.worker;
  worker.load([&](std::span<float> state) { setup_.read_state(saved, state); });
  setup_.restore_counters(saved);
  const bool is_past_start = saved && saved->record.position.step != setup_.start.step;
  progress = {is_past_start ? saved->record.position : setup_.start};
  served_by_.reset();
  has_state_ = true;
}

// A copy that is cut short leaves a mixture, which is harmless only where both were the same.
void Replica::copy_from(int source, bool has_the_same) {
  Exchange& exchange = setup_.exchange;
  Worker& worker = *setup_.worker;
  const Progress theirs = from_rank(exchange, source, progress);
  const std::optional<LossScale> loss_scale = from_rank(exchange, source, worker.loss_scale);
  const TrackRecord track_record = from_rank(exchange, source, worker.track_record);
  worker.bad_records.adopt(text_from_rank(exchange, source, worker.bad_records.saved()));
  if (has_the_same) worker.state();
  has_state_ = has_the_same;
  worker.load([&](std::span<float> state) {
    bytes_from_rank(exchange, source, std::as_writable_bytes(state));
  });
  progress = theirs;
  worker.loss_scale = loss_scale;
  worker.track_record = track_record;
  served_by_.reset();
  has_state_ = true;
}

}  // namespace trainerd
