#include "base/memory.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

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
  madvise(data, bytes, MADV_HUGEPAGE);  // This is a hint, so it may fail.
  return data;
}

void unmap(void* data, std::size_t bytes) noexcept { munmap(data, bytes); }

}  // namespace

Pages::Pages(Index bytes) : Pages(map(bytes), bytes, unmap) {}

void release_startup_memory() {
  const auto drop_code = [](dl_phdr_info* library, std::size_t /*size*/, void* /*nothing*/) {
    for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const std::uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0 || begin % getpagesize() != 0)
        continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      madvise(reinterpret_cast<void*>(begin), segment.p_memsz, MADV_DONTNEED);
    }
    return 0;
  };
  dl_iterate_phdr(drop_code, nullptr);
  malloc_trim(0);
}

}  // namespace trainerd
