#include "daemon/run/rescue.h"

#include "base/host.h"
#include "base/log.h"
#include "daemon/folder/saver.h"

namespace trainerd {

namespace fs = std::filesystem;

Path private_folder(std::uint64_t job, std::string_view purpose) {
  if (state_folder().empty()) return {};
  return Path(state_folder()) / "rescue" / fmt::format("{:x}-{}", job, purpose);
}

void Rescue::write(const Setup& setup, const Position& at) {
  if (std::exchange(has_tried_, true) || !setup.job.train_dir) return;
  const Generation generation = setup.generation();
  const Path path = private_folder(generation.job, fmt::format("step-{}", at.step));
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (path.empty() || !fs::create_directory(path, ignored)) return;
  written_ = path;
  try {
    TrainFolder folder(path);
    folder.claim(generation, false);
    Saver(folder, {setup.model, *setup.worker, setup.record()}, {}, false).save_now(at);
    folder.release();
    log_warning_from_any_rank(
        fmt::format("cut off from the job at step {}, and waiting. Should the rest be gone, "
                    "--train_dir={} goes "
                    "on from here",
                    at.step, path.string()));
  } catch (const Error& error) {
    log_warning_from_any_rank(fmt::format("cannot keep a rescue checkpoint: {}", error.what()));
    fs::remove_all(path, ignored);
  }
}

void Rescue::discard() {
  has_tried_ = false;
  std::error_code ignored;
  if (!written_.empty()) fs::remove_all(std::exchange(written_, {}), ignored);
}

}  // namespace trainerd
