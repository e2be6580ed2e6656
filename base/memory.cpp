#include "base/memory.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

void* map(Index bytes) {
  if (bytes == 0) return nullptr;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw Failure("the system refused {} of memory. Check `ulimit -v`, or lower --batch_size",
                  format_bytes(bytes));
  }
  madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint.
  return data;
}

void unmap(void* data, std::size_t bytes) noexcept { munmap(data, bytes); }

}  // namespace

Pages::Pages(Index bytes) : Pages(map(bytes), bytes, unmap) {}

}  // namespace trainerd
