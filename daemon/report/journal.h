#pragma once

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "daemon/folder/train_folder.h"

namespace trainerd {

// A file of records that a run can do without. One that cannot be written whole is left out, with a
// warning the first time.
class Journal {
 public:
  // It is a new file, so that nothing which an earlier chief still appends can reach it.
  Journal(const TrainFolder& folder, const Path& path, std::string_view start)
      : file_((folder.publish_text(path, start), File::for_appending(path))), size_(file_.size()) {
    folder.check_claim();
  }

  // Outside a train folder.
  explicit Journal(const Path& path) : file_(File::for_appending(path)), size_(file_.size()) {}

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

}  // namespace trainerd
