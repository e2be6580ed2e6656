#include "daemon/cli/html_report/history.h"

#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "daemon/config/resume.h"
#include "daemon/store/train_folder.h"

namespace trainerd::cli {
namespace {

class Record {
 public:
  explicit Record(const std::string& line) : fields_(parse_json_object(line)) {}

  bool has(const char* key) const { return fields_.contains(key); }
  std::string text(const char* key) const {
    const auto* text = has(key) ? std::get_if<std::string>(&fields_.at(key)) : nullptr;
    return text != nullptr ? *text : "";
  }
  double number(const char* key) const {
    if (!has(key)) return 0;
    return std::visit(Overloaded{[](const std::string& /*text*/) { return 0.0; },
                                 [](auto number) { return static_cast<double>(number); }},
                      fields_.at(key));
  }
  Index count(const char* key) const {
    return static_cast<Index>(std::clamp(number(key), 0.0, 1e15));
  }
  Point point(const char* key, double factor = 1) const {
    return {static_cast<double>(count("step")), factor * number(key)};
  }

 private:
  std::map<std::string, JsonValue> fields_;
};

std::vector<History::FoldScore> read_fold_scores(const store::TrainFolder& files) {
  std::vector<History::FoldScore> scores;
  for (std::string line : split(read_text_if_readable(files.fold_summary()).value_or(""), '\n')) {
    if (line.ends_with(',')) line.pop_back();
    if (const Record record(line); record.has("metric"))
      scores.push_back({record.text("metric"), record.number("mean"), record.number("std")});
  }
  return scores;
}

}  // namespace

History::History(const Path& train_dir) : folder(absolute_path(train_dir)) {
  const store::TrainFolder files(folder);
  std::ifstream stream(files.metrics());
  if (!stream) {
    const std::string reason = system_error_text();
    throw BadInput("{} is not a train folder: cannot read its metrics.jsonl: {}{}", folder.string(),
                   reason, files.hint());
  }
  if (const std::optional<store::SavedRun> run = files.find_run()) {
    settings = config::saved_settings(run->record.settings);
    data_fingerprint = run->record.data;
    classes = run->record.classes;
    task = classes.task.kind;
  }

  fold_scores = read_fold_scores(files);

  const std::string metric = Task::main_metric(task).key;
  double last_time = 0;
  double last_step_time = 0;
  std::size_t next_gap = 0;
  for (std::string line; std::getline(stream, line);) {
    const Record record(line);
    const std::string event = record.text("event");
    if (event.empty()) continue;
    const double now = record.number("time");
    const bool begins_job = event == "head" || is_among(record.text("reason"), {"start", "resume"});
    if (last_time > 0 && !begins_job) seconds += std::clamp(now - last_time, 0.0, 1e9);
    if (event == "head") seconds += std::clamp(record.number("seconds"), 0.0, 1e9);
    last_time = now;
    step = std::max(step, record.count("step"));
    is_finished = event == "done";
    if (record.has("input_share"))
      time = {1, record.number("input_share"), record.number("exchange_share")};
    if (event == "step") {
      loss.push_back(record.point("loss"));
      learning_rate.push_back(record.point("learning_rate"));
      speed.push_back(record.point("images_per_sec"));
      for (; next_gap < changes.size(); ++next_gap) {
        if (last_step_time > 0)
          changes[next_gap].gap_seconds = std::clamp(now - last_step_time, 0.0, 1e9);
      }
      last_step_time = now;
    } else if (event == "eval") {
      validation_loss.push_back(record.point("loss"));
      scores.push_back(record.point(metric.c_str()));
      Best own{record.count("step"), scores.back().value, record.number("loss")};
      if (record.has("interval_low"))
        own.interval = {record.number("interval_low"), record.number("interval_high")};
      if (!best || std::pair(-own.score, own.loss) < std::pair(-best->score, best->loss))
        best = own;
    } else if (event == "membership") {
      changes.push_back({record.count("step"), record.count("workers"), record.text("reason"),
                         record.text("detail"), std::clamp(now, 0.0, 1e11)});
    }
  }
}

}  // namespace trainerd::cli
