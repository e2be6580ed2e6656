#include "daemon/folder/saver.h"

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

void Saver::save_if_due(const Position& at) {
  const bool by_steps = options_.every_steps > 0 && at.step % options_.every_steps == 0;
  const bool by_time = options_.every_seconds > 0 &&
                       Clock::now() - last_save_ >= std::chrono::seconds(options_.every_seconds);
  if (!by_steps && !by_time) return;
  if (writing_.valid()) {
    // The clock's checkpoints can wait for a slow disk. A step that was asked for cannot.
    if (!by_steps && writing_.wait_for(Clock::duration::zero()) != std::future_status::ready)
      return;
    writing_.get();
  }
  const RunRecord record = record_at(at);
  const std::span<const float> state = source_.state();
  const std::span<float> snapshot = snapshot_.as<float>();
  if (snapshot.empty()) {
    write_or_warn(record, state);
  } else {
    parallel_pieces(std::ssize(snapshot), [&](Range range) {
      std::copy_n(&state[range.begin], range.size(), &snapshot[range.begin]);
    });
    writing_ = std::async(std::launch::async, [=, this] { write_or_warn(record, snapshot); });
  }
  last_save_ = Clock::now();
}

void Saver::save_now(const Position& at) {
  if (writing_.valid()) writing_.get();
  write(record_at(at), source_.state());
  last_save_ = Clock::now();
}

RunRecord Saver::record_at(const Position& at) const {
  RunRecord record = source_.record;
  record.position = at;
  record.loss_scale = source_.worker.loss_scale;
  record.bad_records = source_.worker.bad_records.saved();
  return record;
}

void Saver::write(const RunRecord& record, std::span<const float> state) const {
  const Index step = record.position.step;
  write_checkpoint(folder_.checkpoint(step), record, source_.model, source_.worker.optimizer(),
                   state);
  folder_.prune(step, options_.keep);
}

void Saver::write_or_warn(const RunRecord& record, std::span<const float> state) const {
  try {
    write(record, state);
  } catch (const Error& error) {
    log_warning(fmt::format("{}. The checkpoints before step {} are kept", error.what(),
                            record.position.step));
  }
}

}  // namespace trainerd
