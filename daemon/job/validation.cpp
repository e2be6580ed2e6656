#include "daemon/job/validation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace trainerd {

void TrackRecord::add(Index at, double accuracy) {
  if (at == step) return;
  step = at;
  top1 = accuracy;
  ++misses;
  if (best_step >= 0 && accuracy <= best_top1) return;
  best_step = at;
  best_top1 = accuracy;
  misses = 0;
}

std::string TrackRecord::encode() const {
  return fmt::format("{} {} {} {} {}", step, top1, best_step, best_top1, misses);
}

TrackRecord TrackRecord::decode(std::string_view text) {
  std::vector<std::string> words = split(text, ' ');
  words.resize(5);
  const auto count = [&](int place) { return parse_number<Index>(words[place]).value_or(-1); };
  const auto share = [&](int place) { return parse_number<double>(words[place]).value_or(0); };
  return {count(0), share(1), count(2), share(3), count(4)};
}

ValidationPlan ValidationPlan::from(const Settings& s) {
  ValidationPlan plan{.every_steps = s.integer("eval_during_training_every_n_steps"),
                      .steps = s.numbers("eval_during_training_at_specified_steps"),
                      .every_epochs = s.real("eval_during_training_every_n_epochs"),
                      .epochs = s.numbers("eval_during_training_at_specified_epochs"),
                      .patience = s.integer("early_stopping_patience"),
                      .keeps_best = s.boolean("keep_best")};
  if (plan.every_epochs == 0 && plan.epochs.empty()) plan.every_epochs = 1;
  if (s.has("stop_at_top_1_accuracy")) plan.goal = s.real("stop_at_top_1_accuracy");
  return plan;
}

bool ValidationPlan::is_due(const Epochs& cut, const Position& at) const {
  if (std::ranges::count(steps, static_cast<double>(at.step)) > 0) return true;
  if (at.step == 0) return false;
  if (every_steps > 0 && at.step % every_steps == 0) return true;
  if (every_epochs == 1 && epochs.empty()) return at.offset == 0;
  // Whether the last step has reached or passed such an epoch.
  const auto epochs_at = [&](Index progress) {
    return static_cast<double>(progress) / static_cast<double>(cut.steps()) + 1e-9;
  };
  const double before = epochs_at(cut.progress(at) - 1);
  const double now = epochs_at(cut.progress(at));
  if (every_epochs > 0 && std::floor(now / every_epochs) > std::floor(before / every_epochs))
    return true;
  return std::ranges::any_of(epochs, [&](double epoch) { return before < epoch && epoch <= now; });
}

std::string ValidationPlan::reason_to_end(const TrackRecord& record) const {
  if (goal && record.step >= 0 && record.top1 >= *goal)
    return fmt::format("top-1 has reached {:.4f}", record.top1);
  if (patience == 0 || record.misses < patience) return "";
  return fmt::format("{} did not beat the top-1 of {:.4f} at step {}",
                     count_of(record.misses, "validation"), record.best_top1, record.best_step);
}

}  // namespace trainerd
