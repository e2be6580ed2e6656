#include "daemon/config/validation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/data_options.h"
#include "models/task/task.h"

namespace trainerd::config {

void ValidationHistory::add(Index at, double new_score, double loss) {
  if (at == step) return;
  step = at;
  score = new_score;
  const bool has_risen = best_step < 0 || score > best_score;
  misses = has_risen ? 0 : misses + 1;
  if (!has_risen && (score < best_score || loss >= best_loss)) return;
  best_step = at;
  best_score = score;
  best_loss = loss;
}

std::string ValidationHistory::encode() const {
  return fmt::format("{} {} {} {} {} {}", step, score, best_step, best_score, misses, best_loss);
}

// A checkpoint of the first release has no loss. It reads as 0, so its best weights win a tie.
ValidationHistory ValidationHistory::decode(std::string_view text) {
  std::vector<std::string> words = split(text, ' ');
  words.resize(6);
  const auto count = [&](int word) { return parse_number<Index>(words[word]).value_or(-1); };
  const auto fraction = [&](int word) { return parse_number<double>(words[word]).value_or(0); };
  return {count(0), fraction(1), count(2), fraction(3), count(4), fraction(5)};
}

ValidationPlan ValidationPlan::from(const Settings& s) {
  ValidationPlan plan{.every_steps = s.integer("eval_during_training_every_n_steps"),
                      .steps = s.numbers("eval_during_training_at_specified_steps"),
                      .every_epochs = s.real("eval_during_training_every_n_epochs"),
                      .epochs = s.numbers("eval_during_training_at_specified_epochs"),
                      .patience = s.integer("early_stopping_patience"),
                      .keeps_best = s.boolean("keep_best") || s.boolean("fine_tune"),
                      .metric = Task::main_metric(task_in(s)).title};
  // The fitted head is the one to beat.
  if (s.boolean("fine_tune") && s.boolean("fit_head")) plan.steps.push_back(0);
  if (plan.every_epochs == 0 && plan.epochs.empty()) plan.every_epochs = 1;
  if (s.has("stop_at_top_1_accuracy")) plan.goal = s.real("stop_at_top_1_accuracy");
  return plan;
}

bool ValidationPlan::is_due(const Epochs& epoch_size, const Position& at) const {
  if (std::ranges::count(steps, static_cast<double>(at.step)) > 0) return true;
  if (at.step == 0) return false;
  if (every_steps > 0 && at.step % every_steps == 0) return true;
  if (every_epochs == 1 && epochs.empty()) return at.offset == 0;
  // An epoch may be fractional, so a validation is due at the first step that reaches or passes it.
  const auto epochs_at = [&](Index progress) {
    return static_cast<double>(progress) / static_cast<double>(epoch_size.steps()) + 1e-9;
  };
  const double before = epochs_at(epoch_size.progress(at) - 1);
  const double now = epochs_at(epoch_size.progress(at));
  if (every_epochs > 0 && std::floor(now / every_epochs) > std::floor(before / every_epochs))
    return true;
  return std::ranges::any_of(epochs, [&](double epoch) { return before < epoch && epoch <= now; });
}

std::string ValidationPlan::reason_to_end(const ValidationHistory& history) const {
  if (goal && history.step >= 0 && history.score >= *goal)
    return fmt::format("top-1 has reached {:.4f}", history.score);
  if (patience == 0 || history.misses < patience) return "";
  return fmt::format("{} did not beat the {} of {:.4f} at step {}",
                     count_of(history.misses, "validation"), metric, history.best_score,
                     history.best_step);
}

}  // namespace trainerd::config
