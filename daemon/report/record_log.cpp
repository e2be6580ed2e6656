#include "daemon/report/record_log.h"

#include <unistd.h>

#include "base/error.h"
#include "base/log.h"

namespace trainerd::report {

void warn_of_delayed_write(const Failure& failure) {
  log_warning(fmt::format("{}. Training goes on, and writes it later", failure.what()));
}

void RecordLog::append(std::string_view record) {
  constexpr std::size_t kMaxBacklogBytes = 256 << 20;
  constexpr double kRetrySeconds = 1;
  if (!has_failed_ || backlog_.size() < kMaxBacklogBytes) backlog_ += record;
  if (has_failed_ && since_attempt_.seconds() < kRetrySeconds) return;
  const bool has_warned = has_failed_;
  try {
    flush();
  } catch (const Failure& failure) {
    if (!has_warned) warn_of_delayed_write(failure);
  }
}

void RecordLog::flush() {
  since_attempt_.lap();
  const bool may_be_torn = std::exchange(has_failed_, true);
  if (!file_) replace_file();
  if (may_be_torn) file_->truncate(size_);
  if (!backlog_.empty()) {
    file_->write(backlog_);
    // Any close makes NFS send the write to the server. Until then it would be lost with this host,
    // and a full disk would not show.
    if (close(dup(file_->descriptor())) != 0) {
      const bool is_full = errno == ENOSPC || errno == EDQUOT;
      const std::string reason = system_error_text();
      if (is_full) throw DiskFull("cannot write {}: {}", path_.string(), reason);
      throw Failure("cannot write {}: {}", path_.string(), reason);
    }
  }
  size_ += std::ssize(std::exchange(backlog_, {}));
  has_failed_ = false;
}

void RecordLog::replace_file() {
  folder_->publish_text(path_, backlog_);
  File file = File::for_appending(path_);
  folder_->check_claim();  // Otherwise the open file may be a later chief's.
  file_ = std::move(file);
  size_ = std::ssize(std::exchange(backlog_, {}));
}

}  // namespace trainerd::report
