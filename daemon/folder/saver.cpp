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
      snapshot_(has_room_for_snapshot ? std::ssize(source_.state) * kFloatBytes : 0) {}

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
  const std::span<float> snapshot = snapshot_.as<float>();
  if (snapshot.empty()) {
    write_or_warn(at, source_.state);
  } else {
    parallel_pieces(std::ssize(snapshot), [&](Range range) {
      std::copy_n(&source_.state[range.begin], range.size(), &snapshot[range.begin]);
    });
    writing_ = std::async(std::launch::async, [=, this] { write_or_warn(at, snapshot); });
  }
  last_save_ = Clock::now();
}

void Saver::save_now(const Position& at) {
  if (writing_.valid()) writing_.get();
  write(at, source_.state);
  last_save_ = Clock::now();
}

void Saver::write(const Position& at, std::span<const float> state) const {
  RunRecord record = source_.record;
  record.position = at;
  write_checkpoint(folder_.checkpoint(at.step), record, source_.model, source_.optimizer, state);
  folder_.prune(at.step, options_.keep);
}

void Saver::write_or_warn(const Position& at, std::span<const float> state) const {
  try {
    write(at, state);
  } catch (const Error& error) {
    log_warning(fmt::format("{}. The checkpoints before step {} are kept", error.what(), at.step));
  }
}

}  // namespace trainerd
