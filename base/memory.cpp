#include "base/memory.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace trainerd {

Pages::Pages(Index bytes) : data_(nullptr, Unmap{static_cast<std::size_t>(bytes)}) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw Failure("the system refused {} of memory. Check `ulimit -v`, or lower --batch_size",
                  format_bytes(bytes));
  }
  madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint.
  data_.reset(data);
}

void Pages::Unmap::operator()(void* data) const noexcept { munmap(data, bytes); }

}  // namespace trainerd
