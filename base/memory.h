#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/index.h"

namespace trainerd {

// Owns a large, aligned block of memory.
class Pages {
 public:
  using Release = void (*)(void* data, std::size_t bytes) noexcept;

  // Zeroed, and on huge pages where the system gives them.
  explicit Pages(Index bytes);
  // Takes over a block that came from elsewhere, such as a GPU.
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

// For a process that will mostly sleep. Gives back its free heap, and the code that only its
// libraries' constructors ran. What it needs again comes back from the page cache.
void shed_start_up_memory();

template <class T>
std::span<T> part(std::span<T> values, Range range) {
  return values.subspan(range.begin, range.size());
}

}  // namespace trainerd
