#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/index.h"

namespace trainerd {

// Zeroed, page-aligned memory, on huge pages where the system gives them.
class Pages {
 public:
  explicit Pages(Index bytes);

  template <class T>
  std::span<T> as() const {
    return {static_cast<T*>(data_.get()), data_.get_deleter().bytes / sizeof(T)};
  }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(void* data) const noexcept;
  };
  std::unique_ptr<void, Unmap> data_;
};

template <class T>
std::span<T> part(std::span<T> values, Range range) {
  return values.subspan(range.begin, range.size());
}

}  // namespace trainerd
