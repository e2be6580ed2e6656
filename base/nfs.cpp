#include "base/nfs.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/error.h"

namespace trainerd {

void revalidate_entry(const Path& path) {
  struct statx ignored {};
  statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &ignored);
}

void revalidate(const Path& path) {
  Path above = path.is_absolute() ? Path() : Path(".");
  if (!above.empty()) revalidate_entry(above);
  for (const Path& name : path) revalidate_entry(above /= name);
}

bool exists_now(const Path& path) {
  revalidate(path);
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void protect_from_removal(const File& file) {
  struct statfs disk {};
  const bool is_known = fstatfs(file.descriptor(), &disk) == 0;
  if (is_known ? disk.f_type != NFS_SUPER_MAGIC : errno != ESTALE) return;
  const Descriptor copy(memfd_create("copy", MFD_CLOEXEC));
  const Index size = file.size();
  off_t offset = 0;
  while (offset < size && sendfile(copy.number(), file.descriptor(), &offset, size - offset) > 0) {
  }
  if (offset < size || dup3(copy.number(), file.descriptor(), O_CLOEXEC) < 0)
    throw Failure("cannot read {}: {}", file.path().string(), system_error_text());
}

}  // namespace trainerd
