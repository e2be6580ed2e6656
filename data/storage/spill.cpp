#include "data/storage/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/error.h"

namespace trainerd {

std::optional<Spill> Spill::in(const Path& folder, Index bytes) {
  std::error_code ignored;
  create_directories(folder, ignored);
  std::string name = folder / "spill-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file.number() < 0) return std::nullopt;
  unlink(name.c_str());
  struct statfs disk {};
  const bool is_on_disk = fstatfs(file.number(), &disk) == 0 && disk.f_type != TMPFS_MAGIC;
  if (!is_on_disk || posix_fallocate(file.number(), 0, bytes) != 0) return std::nullopt;
  return Spill(std::move(file), bytes);
}

Index Spill::fill(const std::function<Index(std::span<std::uint8_t>)>& read) const {
  constexpr Index kBlockBytes = 1 << 20;
  std::vector<std::uint8_t> block(kBlockBytes);
  Index done = 0;
  while (const Index count = read(std::span(block).first(std::min(kBlockBytes, bytes_ - done)))) {
    // Dirty pages cannot be evicted.
    if (pwrite(file_.number(), block.data(), count, done) != count ||
        fdatasync(file_.number()) != 0) {
      throw Failure("cannot keep the data in the cache folder: {}", system_error_text());
    }
    done += count;
  }
  return done;
}

Pages Spill::map() const {
  void* data = mmap(nullptr, bytes_, PROT_READ, MAP_SHARED, file_.number(), 0);
  if (data == MAP_FAILED) throw Failure("cannot map the data: {}", system_error_text());
  madvise(data, bytes_, MADV_RANDOM);
  return {data, bytes_, [](void* block, std::size_t bytes) noexcept { munmap(block, bytes); }};
}

}  // namespace trainerd
