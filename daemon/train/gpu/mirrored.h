// A Mirrored is an array in device memory, with a copy in pinned host memory.
#pragma once

#include "kernels/device.h"

namespace trainerd::train {

template <class T>
class Mirrored {
 public:
  Mirrored(const Device& device, Index count)
      : device_(device),
        host_(device.allocate_pinned(count * Index{sizeof(T)})),
        remote_(device.allocate(count * Index{sizeof(T)})) {}

  std::span<T> on_host() const { return host_.as<T>(); }
  std::span<T> on_device() const { return remote_.as<T>(); }

  // Both copies are asynchronous, and run in order with the device's other work.
  void copy_to_device() const { device_.copy(on_host(), on_device()); }
  void copy_to_host() const { device_.copy(on_device(), on_host()); }

 private:
  const Device& device_;
  Pages host_;
  Pages remote_;
};

}  // namespace trainerd::train
