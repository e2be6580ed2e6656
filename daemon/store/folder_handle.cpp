#include "daemon/store/folder_handle.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/nfs.h"

namespace trainerd::store {

FolderHandle::FolderHandle(Path path)
    : path_(std::move(path)), folder_(open(path_.c_str(), O_PATH | O_CLOEXEC)) {}

bool FolderHandle::is_gone() const {
  if (!folder_) return false;
  revalidate(path_ / "checkpoints");
  struct stat then {};
  struct stat now {};
  struct stat checkpoints {};
  if (fstat(folder_.number(), &then) != 0 || stat(path_.c_str(), &now) != 0 ||
      stat((path_ / "checkpoints").c_str(), &checkpoints) != 0) {
    return errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
  }
  return then.st_ino != now.st_ino || then.st_dev != now.st_dev;
}

std::string gone_message(const Path& train_dir) {
  return fmt::format(
      "the train folder {} was moved or removed while the job ran. To resume, give its new place "
      "as --train_dir",
      train_dir.string());
}

}  // namespace trainerd::store
