#include "daemon/train/rescue.h"

#include "base/log.h"
#include "daemon/train/checkpoint_saver.h"

namespace trainerd::train {

namespace fs = std::filesystem;

std::optional<Path> RescueCheckpoint::write(const PreparedRun& run, const Generation& generation,
                                            const Position& at) {
  if (std::exchange(has_tried_, true) || !run.config.train_dir) return std::nullopt;
  Path path = private_folder(generation.job, fmt::format("step-{}", at.step));
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (path.empty() || !fs::create_directory(path, ignored)) return std::nullopt;
  written_ = path;
  try {
    store::TrainFolder folder(path);
    folder.claim(generation, false);
    CheckpointSaver(folder, {run.model, *run.worker, run.join_config.record}, {}, false)
        .save_now(at);
    folder.release();
    return path;
  } catch (const Error& error) {
    log_warning_from_any_rank(fmt::format("cannot keep a rescue checkpoint: {}", error.what()));
    fs::remove_all(path, ignored);
    return std::nullopt;
  }
}

void RescueCheckpoint::discard() {
  has_tried_ = false;
  std::error_code ignored;
  if (!written_.empty()) fs::remove_all(std::exchange(written_, {}), ignored);
}

}  // namespace trainerd::train
