#include "daemon/train/scored_data.h"

#include "base/json.h"
#include "base/log.h"
#include "comm/collectives.h"
#include "daemon/config/data_location.h"
#include "daemon/config/data_options.h"
#include "daemon/config/resume.h"
#include "daemon/store/train_folder.h"
#include "daemon/train/open_data.h"

namespace trainerd::train {
namespace {

// A trial reading is silent, because the real one that follows has its own messages.
class QuietLog {
 public:
  QuietLog() { log_only_errors(true); }
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog() { log_only_errors(was_quiet_); }

 private:
  bool was_quiet_ = logs_only_errors();
};

bool has_moved(const config::ScoredData& scored, const TrainingData& run,
               const std::function<Data(const DataOptions&)>& open) try {
  const std::optional<config::Settings> settings = scored.as_if_moved();
  if (!settings) return false;
  DataOptions options = config::data_options_in(*settings);
  if (run.classes.size() > 0) options.known_classes = run.classes;
  const QuietLog quiet;
  return open(options).fingerprint == run.fingerprint;
} catch (const Error& error) {
  // Other data need not be readable with the run's flags.
  if (error.status() != ExitStatus::bad_input) throw;
  return false;
}

}  // namespace

config::Settings settings_to_score(const config::Settings& given, const TrainingData& run,
                                   const std::function<Data(const DataOptions&)>& open) {
  const config::ScoredData scored(given, run.settings);
  const bool is_own = !scored.has_new_paths() || has_moved(scored, run, open);
  return is_own ? scored.as_own_data() : scored.as_other_data();
}

config::RunRequest request_to_score(const config::RunRequest& request, Exchange& exchange) {
  if (!request.train_dir || !config::chooses_scored_data(request.given)) return request;
  store::RunRecord record;
  with_shared_errors(exchange, [&] {
    if (!exchange.is_chief()) return;
    const QuietLog quiet;
    if (const auto run = store::TrainFolder(*request.train_dir).find_run()) record = run->record;
  });
  const auto chiefs = [&](const std::string& text) {
    return broadcast_text_from_chief(exchange, text);
  };
  const std::string settings = chiefs(record.settings);
  if (settings.empty()) return request;
  TrainingData run{config::saved_settings(settings), chiefs(record.data), {}};
  run.classes.names = json_strings_in(chiefs(json_strings(record.classes.names)));
  if (broadcast_from_chief(exchange, record.classes.first_number.has_value()))
    run.classes.first_number =
        broadcast_from_chief(exchange, record.classes.first_number.value_or(0));
  const auto open = [&](const DataOptions& options) { return open_together(options, exchange); };
  return config::RunRequest::from(settings_to_score(request.given, run, open));
}

}  // namespace trainerd::train
