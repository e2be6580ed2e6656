// `trainerd report` draws one run or several as a single HTML page.

#include <fmt/chrono.h>

#include <set>

#include "base/console.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/html_report/run_analysis.h"
#include "daemon/train/scored_data.h"

namespace trainerd::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

using Run = History;
using Runs = std::vector<Run>;

// The folder of a network's cross-validation stands for the runs of its folds.
std::vector<std::string> with_folds_listed(const std::vector<std::string>& named) {
  std::vector<std::string> folders;
  for (const std::string& folder : named) {
    const std::size_t before = folders.size();
    std::error_code ignored;
    if (!exists(store::TrainFolder(folder).metrics(), ignored)) {
      for (const Path& entry : entries_of(folder)) {
        if (entry.filename().native().starts_with("fold-")) folders.push_back(entry);
      }
    }
    if (folders.size() == before) folders.push_back(folder);
  }
  return folders;
}

Runs runs_in(const std::vector<std::string>& named) {
  if (named.empty()) throw BadInput("name one train folder or more");
  const std::vector<std::string> folders = with_folds_listed(named);
  Runs runs(folders.begin(), folders.end());
  std::set<Path> names;
  for (const Run& run : runs) names.insert(run.folder.filename());
  for (std::size_t i = 0; i < runs.size(); ++i)
    runs[i].name = names.size() == runs.size() ? runs[i].folder.filename().string() : folders[i];
  return runs;
}

// The ranking lists every run. The rest of the page has room for as many as there are colours.
Runs colour_the_best(Runs& runs, const Ranking& ranking) {
  const auto best = std::span(ranking.order).first(std::min(runs.size(), kColours.size()));
  Runs shown;
  for (Run& run : runs) {
    if (std::ranges::count(best, &run) == 0) continue;
    run.colour = kColours[shown.size()];
    shown.push_back(run);
  }
  return shown;
}

std::string settings_table(const Runs& runs) {
  std::vector<config::Settings> settings;
  std::vector<std::string> titles{"Flag"};
  for (const Run& run : runs) {
    settings.push_back(run.settings);
    titles.push_back(run.label());
  }
  Rows rows;
  for (const auto& [flag, values] : config::differing_flags(settings)) {
    rows.push_back({fmt::format("<code>--{}</code>", flag)});
    std::ranges::transform(values, std::back_inserter(rows.back()), html);
  }
  return fmt::format("<h2>{}</h2>{}", runs.size() > 1 ? "Where the settings differ" : "Settings",
                     rows.empty() ? "<p>Nowhere.</p>" : table(titles, rows));
}

std::string charts(const Runs& runs) {
  const auto of = [&](std::vector<Point> History::*solid, std::vector<Point> History::*dotted) {
    std::vector<Curve> curves;
    for (const Run& run : runs) {
      if (solid != nullptr) curves.push_back({run.*solid, run.colour});
      if (dotted != nullptr) curves.push_back({run.*dotted, run.colour, true});
    }
    return curves;
  };
  std::string scores;
  for (const TaskKind task :
       {TaskKind::classification, TaskKind::multilabel, TaskKind::regression}) {
    const bool is_share = task != TaskKind::regression;
    std::vector<Curve> curves;
    for (const Run& run : runs) {
      if (run.task != task) continue;
      for (Point& point : curves.emplace_back(Curve{run.scores, run.colour, true}).points)
        point.value *= is_share ? 100 : 1;
    }
    if (!curves.empty())
      scores += chart("Validation " + Task::main_metric(task).title, curves, is_share ? "%" : "");
  }
  return fmt::format("<h2>Curves</h2><div class=pair>{}{}{}{}</div>",
                     chart("Loss: training solid, validation dashed",
                           of(&History::loss, &History::validation_loss)),
                     scores, chart("Learning rate", of(&History::learning_rate, nullptr)),
                     chart("Images a second", of(&History::speed, nullptr)));
}

std::string time_split(const Runs& runs) {
  constexpr std::array kShades{"#9fb4d6", "#35507d", "#e3b778"};
  Rows rows;
  for (const Run& run : runs) {
    if (run.time.total == 0) continue;
    const std::array shares{run.time.input_share(), run.time.compute_share(),
                            run.time.exchange_share()};
    std::string bar;
    rows.push_back({run.label()});
    for (std::size_t i = 0; i < shares.size(); ++i) {
      rows.back().push_back(percent(shares[i]));
      bar += fmt::format(R"(<div style="width:{};background:{}"></div>)", percent(shares[i]),
                         kShades[i]);
    }
    rows.back().push_back(fmt::format("<div class=bar>{}</div>", bar));
  }
  const auto title = [&](int part, const char* name) {
    return fmt::format(">{}{}", key_of(kShades[part]), name);
  };
  return fmt::format(
      "<h2>Where the steps' time goes</h2>{}",
      rows.empty()
          ? "<p>Nothing is recorded yet.</p>"
          : table({"Run", title(0, "Input"), title(1, "Compute"), title(2, "Exchange"), ""}, rows));
}

std::string failures(const Runs& runs) {
  constexpr std::size_t kMaxShown = 50;
  Rows rows;
  std::string omissions;
  for (const Run& run : runs) {
    std::vector<History::Change> changes = run.changes;
    std::erase_if(changes, [](const History::Change& change) { return change.cause == "start"; });
    if (changes.size() > kMaxShown)
      omissions += fmt::format("<p>These are the last {} of the {} of {}.</p>", kMaxShown,
                               changes.size(), html(run.name));
    for (const History::Change& change :
         std::span(changes).last(std::min(changes.size(), kMaxShown))) {
      const std::string what = !change.detail.empty()     ? change.detail
                               : change.cause == "resume" ? "resumed from a checkpoint"
                                                          : change.cause;
      const double gap = change.gap_seconds.value_or(-1);
      rows.push_back({run.label(),
                      fmt::format("{:%F %T}", fmt::gmtime(static_cast<std::time_t>(change.time))),
                      std::to_string(change.step), html(what), std::to_string(change.workers),
                      gap < 0    ? ""
                      : gap < 60 ? fmt::format("{:.1f} s", gap)
                                 : format_duration(gap)});
    }
  }
  return fmt::format("<h2>Failures and recoveries</h2>{}{}",
                     rows.empty() ? "<p>None.</p>"
                                  : table({"Run", "UTC", ">Step", "What happened", ">Workers after",
                                           ">Between logged steps"},
                                          rows),
                     omissions);
}

std::string task_results(const RunAnalysis& run, const DataOptions& options) {
  if (!run.scored_split)
    return fmt::format("<p>{} has no validation part.</p>", html(options.path.native()));
  std::string notes;
  if (run.is_out_of_fold)
    notes += "<p>Each image below is scored by a head that was fitted to four other folds.</p>";
  if (run.scored.outputs.size() < run.scored_split->size())
    notes += fmt::format("<p>This is a sample of the {} images that there are.</p>",
                         run.scored_split->size());
  if (run.is_other_data)
    notes += fmt::format("<p>The images are from {}, which differs from the run's own data.</p>",
                         html(options.path.native()));
  const TaskKind task = run.task->info().kind;
  return notes + (task == TaskKind::classification ? class_results(run)
                  : task == TaskKind::multilabel   ? tag_results(run)
                                                   : value_results(run));
}

std::string cross_validation(const Run& run) {
  Rows rows;
  for (const auto& [metric, mean, deviation] : run.fold_scores)
    rows.push_back({html(metric), fmt::format("{:.4f}", mean), fmt::format("{:.4f}", deviation)});
  return rows.empty() ? ""
                      : "<h3>Cross-validation</h3>" +
                            table({"Metric", ">Mean", ">Standard deviation"}, rows);
}

// Runs on the same data have the same faults, so only the first of them is searched for those.
class ImageSections {
 public:
  explicit ImageSections(const config::ReportConfig& config) : config_(config) {}

  std::string of(const Run& run) {
    const std::string title =
        fmt::format("<h2>How {} does</h2>{}", html(run.name), cross_validation(run));
    try {
      return title + analyze(run);
    } catch (const Error& error) {
      if (config_.must_classify) throw;
      log_warning(fmt::format(
          "the report shows only the curves of {}: {}. --data_dir names the data if it has moved",
          printable(run.name), error.what()));
      return fmt::format("{}<p>Its images were not classified: {}.</p>", title, html(error.what()));
    }
  }

  bool has_examined_data() const { return !examined_.empty(); }
  const std::string& csv() const { return csv_; }

 private:
  std::string analyze(const Run& run) {
    const config::Settings scored = train::settings_to_score(
        config_.given, {run.settings, run.data_fingerprint, run.classes}, open_for_report);
    const std::optional<DataOptions> options = config::ReportConfig::data_of(scored, run.settings);
    if (!options) return "<p>Its data is synthetic.</p>";
    const bool is_new = !examined_.contains(run.data_fingerprint);
    const RunAnalysis analysis(run, config_, *options, is_new);
    std::string results = task_results(analysis, *options);
    if (!is_new) return results;
    if (analysis.why_unexamined.empty()) examined_.insert(run.data_fingerprint);
    return fmt::format("{}<h2>Faults in the data of {}</h2>{}", results, html(run.name),
                       data_faults(analysis, run.name, csv_));
  }

  const config::ReportConfig& config_;
  std::set<std::string> examined_;
  std::string csv_ = kFaultsHeader;
};

}  // namespace

void write_report(const config::ReportConfig& config) {
  Runs all = runs_in(config.train_dirs);
  check_output(config.output);
  const Ranking ranking(all);
  const Runs runs = colour_the_best(all, ranking);
  std::string body = ranking.as_html();
  if (runs.size() < all.size())
    body += fmt::format("<p>The rest of this page shows the best {}.</p>", runs.size());
  // A run that only fits a head has no steps to draw.
  if (!std::ranges::all_of(runs, [](const Run& run) { return run.is_finished && run.step == 0; }))
    body += charts(runs) + time_split(runs) + failures(runs);
  ImageSections sections(config);
  std::vector<std::string> names;
  for (const Run& run : runs) {
    names.push_back(run.name);
    if (config.max_images > 0) body += sections.of(run);
  }
  write_atomically(config.output, document(join(names, ", "), body + settings_table(runs)));
  print_now(ranking.as_text());
  if (sections.has_examined_data()) {
    const Path csv = Path(config.output).replace_extension(".faults.csv");
    write_atomically(csv, sections.csv());
    print_now(fmt::format("The likely faults in the data are in {}\n", csv.string()));
  }
  print_now(fmt::format("The report is in {}\n", config.output.string()));
}

}  // namespace trainerd::cli
