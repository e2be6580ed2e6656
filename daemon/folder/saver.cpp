#include "daemon/folder/saver.h"

#include "base/crew.h"
#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"

namespace trainerd {

Saver::Saver(const TrainFolder& folder, Source source, const SaveOptions& options,
             bool has_room_for_snapshot)
    : folder_(folder),
      source_(std::move(source)),
      options_(options),
      snapshot_(has_room_for_snapshot ? source_.worker.optimizer().state_size() * kFloatBytes : 0) {
}

bool Saver::is_due() {
  constexpr double kFirstRetrySeconds = 2;
  constexpr int kMostDoublings = 7;

  // The clock's checkpoints can wait for a slow disk. A step that was asked for cannot.
  if (writing_.valid() && !is_ready(writing_)) return false;
  collect();
  const double seconds = since_save_.seconds();
  if (options_.every_seconds > 0 && seconds >= static_cast<double>(options_.every_seconds))
    return true;
  return failures_in_a_row_ > 0 &&
         seconds >= kFirstRetrySeconds * (1 << std::min(failures_in_a_row_ - 1, kMostDoublings));
}

void Saver::save(const Position& at) {
  collect();
  const RunRecord record = record_at(at);
  const std::span<const float> state = source_.worker.state();
  const std::span<float> snapshot = snapshot_.as<float>();
  if (snapshot.empty()) {
    count(write_or_warn(record, state));
  } else {
    parallel_pieces(std::ssize(snapshot), [&](Range range) {
      std::copy_n(&state[range.begin], range.size(), &snapshot[range.begin]);
    });
    writing_ =
        std::async(std::launch::async, [=, this] { return write_or_warn(record, snapshot); });
  }
  since_save_.lap();
}

void Saver::save_now(const Position& at) {
  collect();
  write(record_at(at), source_.worker.state());
  since_save_.lap();
}

void Saver::collect() {
  if (writing_.valid()) count(writing_.get());
}

void Saver::count(bool has_worked) {
  if (has_worked && failures_in_a_row_ > 0) log_info("checkpoints are being saved again");
  failures_in_a_row_ = has_worked ? 0 : failures_in_a_row_ + 1;
}

RunRecord Saver::record_at(const Position& at) const {
  RunRecord record = source_.record;
  record.position = at;
  record.loss_scale = source_.worker.loss_scale;
  record.bad_records = source_.worker.bad_records.saved();
  record.track_record = source_.worker.track_record;
  return record;
}

void Saver::write(const RunRecord& record, std::span<const float> state) const {
  const Index step = record.position.step;
  folder_.publish(folder_.checkpoint(step), [&](const Path& draft) {
    write_checkpoint(draft, record, source_.model, source_.worker.optimizer(), state);
  });
  folder_.prune(step, options_.keep);
}

bool Saver::write_or_warn(const RunRecord& record, std::span<const float> state) const {
  try {
    write(record, state);
    return true;
  } catch (const Error& error) {
    log_warning(fmt::format("{}. The checkpoints before step {} are kept", error.what(),
                            record.position.step));
    return false;
  }
}

}  // namespace trainerd
