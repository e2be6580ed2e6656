// This header has RecordLog, a file of records that must never end a run. A record that cannot be
// written whole is left out, with a warning the first time.
#pragma once

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "daemon/store/train_folder.h"

namespace trainerd::report {

class RecordLog {
 public:
  // This replaces the file with a new one, so that an earlier chief cannot still append to it.
  RecordLog(const store::TrainFolder& folder, const Path& path, std::string_view start)
      : file_((folder.publish_text(path, start), File::for_appending(path))), size_(file_.size()) {
    folder.check_claim();
  }

  // This one is for a file outside a train folder.
  explicit RecordLog(const Path& path) : file_(File::for_appending(path)), size_(file_.size()) {}

  void append(std::string_view record) {
    try {
      if (is_torn_) file_.truncate(size_);
      file_.write(record);
      size_ += std::ssize(record);
      is_torn_ = false;
    } catch (const Failure& failure) {
      if (!is_torn_) log_warning(fmt::format("{}. Training goes on without it", failure.what()));
      is_torn_ = true;
    }
  }

 private:
  File file_;
  Index size_;
  bool is_torn_ = false;
};

}  // namespace trainerd::report
