// This header allocates the large buffers that hold tensors, and takes ranges of them.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/index.h"

namespace trainerd {

// Pages owns a large, page-aligned block of memory.
class Pages {
 public:
  using Release = void (*)(void* data, std::size_t bytes) noexcept;

  // Allocates zeroed host memory, on huge pages where the system offers them.
  explicit Pages(Index bytes);
  // Takes ownership of a block that was allocated elsewhere, such as on a GPU.
  Pages(void* data, Index bytes, Release release)
      : data_(data, {static_cast<std::size_t>(bytes), release}) {}

  template <class T>
  std::span<T> as() const {
    return {static_cast<T*>(data_.get()), data_.get_deleter().bytes / sizeof(T)};
  }

 private:
  struct Deleter {
    std::size_t bytes;
    Release release;
    void operator()(void* data) const noexcept { release(data, bytes); }
  };
  std::unique_ptr<void, Deleter> data_;
};

// Shrinks a process that will mostly sleep. It returns the free heap to the system and unmaps the
// libraries' code, much of which ran only at start-up. Code that is needed again is paged back in.
void release_startup_memory();

template <class T>
std::span<T> part(std::span<T> values, Range range) {
  return values.subspan(range.begin, range.size());
}

}  // namespace trainerd
