#include "daemon/report/prediction_table.h"

#include "base/text.h"

namespace trainerd::report {

std::string csv_quoted(const std::string& text) {
  std::string cell = "\"";
  for (const char c : printable(text)) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string csv_cell(const std::string& text) {
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_like_formula =
      first != text.npos && std::string_view("=+-@").find(text[first]) != text.npos;
  return csv_quoted(is_like_formula ? "'" + text : text);
}

std::string csv_label(const std::string& text) {
  return parse_number<Index>(text) ? csv_quoted(text) : csv_cell(text);
}

std::string predicted_text(const Task& task, std::span<const double> scores) {
  std::vector<std::string> parts;
  for (const Index output : task.predicted(scores)) {
    parts.push_back(task.info().kind == TaskKind::regression ? fmt::format("{:.6g}", scores[output])
                                                             : task.names()[output]);
  }
  return join(parts, "|");
}

std::string score_headings(const Task& task) {
  std::string cells;
  for (const std::string& name : task.names()) cells += "," + csv_label(name);
  return cells;
}

std::string score_cells(std::span<const double> scores) {
  std::string cells;
  for (const double score : scores) cells += fmt::format(",{:.9g}", score);
  return cells;
}

std::string out_of_fold_header(const Task& task) {
  if (task.info().kind != TaskKind::regression)
    return "file,fold,label,predicted" + score_headings(task) + "\n";
  std::string header = "file,fold" + score_headings(task);
  for (const std::string& name : task.names()) header += "," + csv_cell("predicted " + name);
  return header + "\n";
}

std::string out_of_fold_rows(const Task& task, const Data& data, const Dataset& split,
                             const ScoredSamples& scored, int fold) {
  std::string rows;
  for (Index n = 0; n < scored.outputs.size(); ++n) {
    const std::int32_t label = scored.outputs.labels[n];
    const std::vector<double> scores = task.scores(scored.outputs.row(n));
    const std::string labels = task.info().kind == TaskKind::regression
                                   ? score_cells(task.target(label))
                                   : fmt::format(",{},{}", csv_label(data.label_text(label)),
                                                 csv_label(predicted_text(task, scores)));
    rows += fmt::format("{},{}{}{}\n", csv_cell(split.name_of(scored.samples[n])), fold, labels,
                        score_cells(scores));
  }
  return rows;
}

}  // namespace trainerd::report
