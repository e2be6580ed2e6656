#include "daemon/train/checkpoint_saver.h"

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"

namespace trainerd::train {

CheckpointSaver::CheckpointSaver(const store::TrainFolder& folder, Source source,
                                 const config::SaveOptions& options, bool has_room_for_snapshot)
    : folder_(folder),
      source_(std::move(source)),
      options_(options),
      snapshot_(has_room_for_snapshot ? source_.worker.optimizer().state_size() * kFloatBytes : 0) {
}

CheckpointSaver::~CheckpointSaver() {
  if (writing_.valid()) writing_.wait();
}

bool CheckpointSaver::is_due() {
  constexpr double kFirstRetrySeconds = 2;
  constexpr int kMaxDoublings = 7;

  // A checkpoint by the clock is put off while a slow disk is busy. One by the step number is not.
  if (writing_.valid() && !is_ready(writing_)) return false;
  await_write();
  const double seconds = since_save_.seconds();
  if (options_.every_seconds > 0 && seconds >= static_cast<double>(options_.every_seconds))
    return true;
  return failures_in_a_row_ > 0 &&
         seconds >= kFirstRetrySeconds * (1 << std::min(failures_in_a_row_ - 1, kMaxDoublings));
}

void CheckpointSaver::save(const Position& at) {
  await_write();
  const Contents contents = contents_at(at);
  const std::span<const float> state = source_.worker.state();
  const std::span<float> snapshot = snapshot_.as<float>();
  if (snapshot.empty()) {
    record_result(write_or_warn(contents, state));
  } else {
    parallel_pieces(std::ssize(snapshot), [&](Range range) {
      std::copy_n(&state[range.begin], range.size(), &snapshot[range.begin]);
    });
    writing_ = writer_.start([=, this] { return write_or_warn(contents, snapshot); });
  }
  since_save_.lap();
}

void CheckpointSaver::save_now(const Position& at) {
  await_write();
  write(contents_at(at), source_.worker.state());
  since_save_.lap();
}

void CheckpointSaver::await_write() {
  if (writing_.valid()) record_result(writing_.get());
}

void CheckpointSaver::record_result(bool has_worked) {
  if (has_worked && failures_in_a_row_ > 0) log_info("checkpoints are being saved again");
  failures_in_a_row_ = has_worked ? 0 : failures_in_a_row_ + 1;
}

CheckpointSaver::Contents CheckpointSaver::contents_at(const Position& at) const {
  store::RunRecord record = source_.record;
  record.position = at;
  record.loss_scale = source_.worker.loss_scale;
  record.bad_records = source_.worker.bad_records.serialize();
  record.validation_history = source_.worker.validation_history;
  record.classes.task.thresholds = source_.worker.thresholds;
  const std::optional<PowerSgd>& power_sgd = source_.worker.power_sgd;
  return {record, power_sgd ? power_sgd->residuals() : nullptr};
}

void CheckpointSaver::write(const Contents& contents, std::span<const float> state) const {
  const Index step = contents.record.position.step;
  folder_.publish(folder_.checkpoint(step), [&](const Path& draft) {
    store::write_checkpoint(draft, contents.record, source_.model, source_.worker.optimizer(),
                            state,
                            contents.residuals ? *contents.residuals : std::span<const float>());
  });
  folder_.prune(step, options_.keep);
}

bool CheckpointSaver::write_or_warn(const Contents& contents, std::span<const float> state) const {
  try {
    write(contents, state);
    return true;
  } catch (const Error& error) {
    log_warning(fmt::format("{}. The checkpoints before step {} are kept", error.what(),
                            contents.record.position.step));
    return false;
  }
}

}  // namespace trainerd::train
