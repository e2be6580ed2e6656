// `trainerd report` draws one run or several as a single HTML page.

#include <fmt/chrono.h>

#include <set>

#include "base/console.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/html_report/history.h"
#include "daemon/cli/trained_model.h"

namespace trainerd::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr std::array kColours{"#2f6fde", "#e0733c", "#2a9d6f", "#b455c4",
                              "#c9a227", "#2aa5b8", "#d6456b", "#7d8696"};

std::string key_of(const char* colour) {
  return fmt::format(R"(<span class=key style="background:{}"></span>)", colour);
}

struct Run : History {
  using History::History;

  std::string name;
  const char* colour = "";

  std::string label() const { return key_of(colour) + html(name); }
};
using Runs = std::vector<Run>;

Runs runs_in(const std::vector<std::string>& folders) {
  if (folders.empty() || folders.size() > kColours.size())
    throw BadInput("name from 1 to {} train folders", kColours.size());
  Runs runs(folders.begin(), folders.end());
  std::set<Path> names;
  for (const Run& run : runs) names.insert(run.folder.filename());
  for (std::size_t i = 0; i < runs.size(); ++i) {
    runs[i].name = names.size() == runs.size() ? runs[i].folder.filename().string() : folders[i];
    runs[i].colour = kColours[i];
  }
  return runs;
}

std::string overview(const Runs& runs) {
  Rows rows;
  for (const Run& run : runs) {
    const bool has_top1 = !run.top1.empty();
    const Point best = has_top1 ? std::ranges::max(run.top1, {}, &Point::value) : Point();
    std::vector<Point> speeds = run.speed;
    std::ranges::sort(speeds, {}, &Point::value);
    rows.push_back({run.label(), html(config::JobFlags::from(run.settings).model),
                    run.is_finished ? "finished" : "unfinished", std::to_string(run.step),
                    format_duration(run.seconds),
                    speeds.empty() ? "" : fmt::format("{:.1f}", speeds[speeds.size() / 2].value),
                    has_top1 ? fmt::format("{:.2f}%", run.top1.back().value) : "",
                    has_top1 ? fmt::format("{:.2f}% at step {:.0f}", best.value, best.step) : ""});
  }
  return table(
      {"Run", "Model", "State", ">Steps", ">Time", ">Images/s", ">Last top-1", ">Best top-1"},
      rows);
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
  return fmt::format("<h2>Curves</h2><div class=pair>{}{}{}{}</div>",
                     chart("Loss: training solid, validation dashed",
                           of(&History::loss, &History::validation_loss)),
                     chart("Validation top-1", of(nullptr, &History::top1), "%"),
                     chart("Learning rate", of(&History::learning_rate, nullptr)),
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

std::string classes(const Run& run, const config::ReportConfig& config) {
  const std::string title = fmt::format("<h2>How {} classifies</h2>", html(run.name));
  try {
    return title + class_results(run, config);
  } catch (const Error& error) {
    if (config.must_classify) throw;
    log_warning(fmt::format(
        "the report shows only the curves of {}: {}. --data_dir names the data if it has moved",
        printable(run.name), error.what()));
    return fmt::format("{}<p>Its images were not classified: {}.</p>", title, html(error.what()));
  }
}

}  // namespace

void write_report(const config::ReportConfig& config) {
  const Runs runs = runs_in(config.train_dirs);
  check_output(config.output);
  std::string body = overview(runs) + charts(runs) + time_split(runs) + failures(runs);
  std::vector<std::string> names;
  for (const Run& run : runs) {
    names.push_back(run.name);
    if (config.max_images > 0) body += classes(run, config);
  }
  write_atomically(config.output, document(join(names, ", "), body + settings_table(runs)));
  print_now(fmt::format("The report is in {}\n", config.output.string()));
}

}  // namespace trainerd::cli
