// This part of the report ranks the runs by their best validation.

#include "base/text.h"
#include "daemon/cli/html_report/history.h"

namespace trainerd::cli {
namespace {

std::string score_text(const History& run, double value) {
  return run.task == TaskKind::regression ? fmt::format("{:.4f}", value)
                                          : fmt::format("{:.2f}%", 100 * value);
}

// A run with no validation of its own is ranked by the mean of its folds.
std::optional<History::Best> standing_of(const History& run) {
  if (run.best || run.fold_scores.empty()) return run.best;
  return History::Best{.score = run.fold_scores[0].mean};
}

std::vector<std::string> cells_of(const History& run, Index rank) {
  std::vector<Point> speeds = run.speed;
  std::ranges::sort(speeds, {}, &Point::value);
  std::vector<std::string> cells{
      standing_of(run) ? std::to_string(rank) : "",
      run.name,
      config::JobFlags::from(run.settings).model,
      run.is_finished ? "finished" : "unfinished",
      std::to_string(run.step),
      format_duration(run.seconds),
      speeds.empty() ? "" : fmt::format("{:.1f}", speeds[speeds.size() / 2].value)};
  if (const auto& best = run.best) {
    cells.insert(cells.end(),
                 {Task::main_metric(run.task).title, score_text(run, run.scores.back().value),
                  fmt::format("{} at step {}", score_text(run, best->score), best->step),
                  best->interval ? fmt::format("{} to {}", score_text(run, best->interval->low),
                                               score_text(run, best->interval->high))
                                 : ""});
  } else if (!run.fold_scores.empty()) {
    cells.insert(cells.end(), {Task::main_metric(run.task).title, "",
                               score_text(run, run.fold_scores[0].mean) + " over the folds"});
  }
  return cells;
}

Index characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

Ranking::Ranking(const std::vector<History>& runs) {
  for (const History& run : runs) order.push_back(&run);
  // Scores of different tasks cannot be compared, so each task has a ranking of its own.
  std::ranges::stable_sort(order, {}, [](const History* run) {
    const History::Best best = standing_of(*run).value_or(History::Best());
    return std::tuple(!standing_of(*run), run->task, -best.score, best.loss);
  });
  Index rank = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    rank = i > 0 && order[i - 1]->task == order[i]->task ? rank + 1 : 1;
    rows_.push_back(cells_of(*order[i], rank));
    rows_.back().resize(titles_.size());
  }
}

std::string Ranking::as_html() const {
  std::vector<std::vector<std::string>> rows = rows_;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::ranges::transform(rows[i], rows[i].begin(), html);
    rows[i][1] = order[i]->label();
  }
  return table(titles_, rows);
}

std::string Ranking::as_text() const {
  std::vector<std::vector<std::string>> rows{titles_};
  rows.insert(rows.end(), rows_.begin(), rows_.end());
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < titles_.size(); ++column) {
    const bool is_number = titles_[column].starts_with('>');
    if (is_number) rows[0][column].erase(0, 1);
    Index width = 0;
    for (auto& row : rows)
      width = std::max(width, characters_in(row[column] = printable(row[column])));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::string padding(width - characters_in(rows[i][column]), ' ');
      lines[i] += (column > 0 ? "  " : "") +
                  (is_number ? padding + rows[i][column] : rows[i][column] + padding);
    }
  }
  return join(lines, "\n") + "\n";
}

}  // namespace trainerd::cli
