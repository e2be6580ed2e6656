// This sink writes metrics.jsonl.

#include <fstream>
#include <set>

#include "base/host.h"
#include "base/json.h"
#include "base/nfs.h"
#include "base/text.h"
#include "daemon/report/record_log.h"
#include "daemon/report/sink.h"

namespace trainerd::report {
namespace {

// Calls visit(line, event, step) for each whole line.
template <class Visit>
void for_each_record(const Path& file, const Visit& visit) {
  revalidate(file);
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line) && !stream.eof();) {
    auto fields = parse_json_object(line);
    const auto* event = std::get_if<std::string>(&fields["event"]);
    const auto* step = std::get_if<Index>(&fields["step"]);
    if (event != nullptr && step != nullptr) visit(line, *event, *step);
  }
}

class MetricsLog final : public Sink {
 public:
  MetricsLog(const config::RunConfig& config, const store::TrainFolder& folder)
      : config_(config), folder_(folder) {}

  void started(const RunStart& run) override {
    std::string kept;
    bool has_start = false;
    bool has_head = false;
    const auto keep = [&](const std::string& line, const std::string& event, Index step) {
      has_start |= event == "membership";
      if (run.takes_over) {
        // The last chief's records of this step stay, in case this chief is lost before its own.
        if (event != "membership" && (step > run.step || (step == run.step && event == "done")))
          return;
        if (event != "membership" && step == run.step) already_logged_.emplace(event, step);
      } else if (step > run.step || (step == run.last_step && event != "step") ||
                 (step == run.step && event == "eval" && run.repeats_validation)) {
        return;
      }
      has_head |= event == "head";
      kept += line + "\n";
    };
    for_each_record(folder_.metrics(), keep);
    log_ = std::make_unique<RecordLog>(folder_, folder_.metrics(), kept);
    if (run.head && !has_head)
      record("head", 0,
             {{"regularization", run.head->regularization},
              {"logit_scale", run.head->logit_scale},
              {"seconds", run.head->seconds}});
    if (run.takes_over && has_start) return;
    record("membership", run.step,
           {{"workers", Index{run.workers}}, {"reason", run.step > 0 ? "resume" : "start"}});
  }

  void flush() override { log_->flush(); }

  void regrouped(const Regrouped& event) override {
    record("membership", event.step,
           {{"workers", Index{event.workers}}, {"reason", event.cause}, {"detail", event.reason}});
  }

  void stepped(const StepReport& step) override {
    if (!is_logged(config_, step.step)) return;
    record("step", step.step,
           {{"loss", step.loss()},
            {"learning_rate", step.learning_rate},
            {"images_per_sec", step.speed.recent()},
            {"input_share", step.time.input_share()},
            {"exchange_share", step.time.exchange_share()}});
  }

  void validated(Index step, const Evaluation& score) override {
    JsonFields fields;
    for (const Metric& metric : score.metrics_and_loss())
      fields.emplace_back(metric.key, metric.value);
    fields.emplace_back("examples", static_cast<Index>(score.samples));
    if (const auto& interval = score.interval)
      fields.insert(fields.end(),
                    {{"interval_low", interval->low}, {"interval_high", interval->high}});
    record("eval", step, fields);
  }

  void finished(const RunEnd& end) override {
    record("done", end.step,
           {{"images_per_sec", end.images_per_sec},
            {"bad_records", end.bad_records},
            {"input_share", end.time.input_share()},
            {"compute_share", end.time.compute_share()},
            {"exchange_share", end.time.exchange_share()}});
  }

 private:
  void record(const char* event, Index step, JsonFields fields) {
    if (already_logged_.contains({event, step})) return;
    fields.insert(fields.begin(), {{"event", event}, {"step", step}});
    fields.emplace_back("time", unix_seconds());
    log_->append(printable_lines(json_object(fields)) + "\n");
  }

  const config::RunConfig& config_;
  const store::TrainFolder& folder_;
  std::set<std::pair<std::string, Index>> already_logged_;
  std::unique_ptr<RecordLog> log_;
};

}  // namespace

std::unique_ptr<Sink> make_metrics_log(const config::RunConfig& config,
                                       const store::TrainFolder& folder) {
  return std::make_unique<MetricsLog>(config, folder);
}

std::vector<Metric> last_validation_in(const Path& file) {
  std::string last;
  for_each_record(file, [&](const std::string& line, const std::string& event, Index /*step*/) {
    if (event == "eval") last = line;
  });
  std::vector<Metric> metrics;
  for (const auto& [key, value] : parse_json_object(last)) {
    const auto* number = std::get_if<double>(&value);
    if (number != nullptr && key != "time" && !key.starts_with("interval_"))
      metrics.push_back({key, "", *number});
  }
  if (metrics.empty()) throw Failure("{} records no validation", file.string());
  // Parsing sorts the keys, and the line has the main metric first.
  std::ranges::stable_sort(metrics, {},
                           [&](const Metric& metric) { return last.find('"' + metric.key + '"'); });
  return metrics;
}

bool metrics_say_done(const Path& file, Index step) {
  bool is_done = false;
  for_each_record(file, [&](const std::string& /*line*/, const std::string& event, Index at) {
    // The first release logged a change of members even if it came after the end.
    if (event != "membership" || at != step) is_done = event == "done" && at == step;
  });
  return is_done;
}

}  // namespace trainerd::report
