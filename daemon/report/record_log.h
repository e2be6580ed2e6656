// This header has RecordLog, a file of records that must never end a run. Records that cannot be
// written, as on a full disk, wait in memory and are written later.
#pragma once

#include "base/stopwatch.h"
#include "daemon/store/train_folder.h"

namespace trainerd::report {

// Tells the user that a write has failed, and that it will be tried again.
void warn_of_delayed_write(const Failure& failure);

class RecordLog {
 public:
  // The first write replaces the file with a new one that begins with `start`, so that an earlier
  // chief cannot still append to it.
  RecordLog(const store::TrainFolder& folder, Path path, std::string start)
      : folder_(&folder), path_(std::move(path)), backlog_(std::move(start)) {}

  // This one is for a file outside a train folder. Throws Failure.
  explicit RecordLog(const Path& path)
      : path_(path), file_(File::for_appending(path)), size_(file_->size()) {}

  // Warns the first time that a write fails.
  void append(std::string_view record);
  // Writes all records that are still in memory. Throws Failure.
  void flush();

 private:
  void replace_file();

  const store::TrainFolder* folder_ = nullptr;
  Path path_;
  std::optional<File> file_;
  Index size_ = 0;  // The file has this many bytes of whole records.
  std::string backlog_;
  bool has_failed_ = false;
  Stopwatch since_attempt_;
};

}  // namespace trainerd::report
