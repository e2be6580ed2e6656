#pragma once

#include "daemon/folder/saver.h"
#include "daemon/report/report.h"
#include "daemon/run/replica.h"

namespace trainerd {

// The chief's duties: the output, the metrics, the checkpoints and the final weights. Any worker
// can take them up, since all that they need is in its own state.
class Office {
 public:
  // `is_first` for the run's first chief, whose errors are the user's to mend before it starts.
  Office(Setup& setup, const Progress& progress, const Speed& speed, const TimeSplit& time,
         bool is_first);

  // At the start of each generation.
  void regrouped(const Progress& progress);
  // Does nothing for a step that it has reported.
  void report_step(const Progress& progress);
  void validating(Index step);
  void validated(Index step, const Evaluation& score);
  bool has_validated(Index step) const { return validated_step_ == step; }

  bool is_save_due(Index step);
  void save(const Progress& progress);
  // Throws Failure.
  void save_now(const Position& at);
  void finish(const Position& at, const RunEnd& end);
  // Before a last message.
  void close_console() { consoles_.clear(); }

 private:
  void check_room() const;
  void open_files(const Progress& progress, bool is_first);
  void try_to_open_files(const Progress& progress);
  RunStart start_of(const Progress& progress, bool is_first) const;
  StepReport report_of(const Progress& progress) const;
  void tell(const std::function<void(Report&)>& event);
  void publish_weights(const Path& target) const;

  Setup& setup_;
  const Speed& speed_;
  const TimeSplit& time_;
  Index last_step_;
  Index reported_step_;
  Index validated_step_ = -1;
  Index generation_ = 0;       // That the reports know of.
  bool has_finished_ = false;  // A generation may end even then.
  bool owes_save_ = false;
  bool has_asked_to_save_ = false;
  std::unique_ptr<Saver> saver_;
  std::vector<std::unique_ptr<Report>> consoles_;
  std::vector<std::unique_ptr<Report>> files_;
};

}  // namespace trainerd
