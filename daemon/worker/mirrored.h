#pragma once

#include "kernels/device.h"

namespace trainerd {

// An array on a device, with a pinned twin on the host.
template <class T>
class Mirrored {
 public:
  Mirrored(const Device& device, Index count)
      : device_(device),
        host_(device.allocate_pinned(count * Index{sizeof(T)})),
        remote_(device.allocate(count * Index{sizeof(T)})) {}

  std::span<T> on_host() const { return host_.as<T>(); }
  std::span<T> on_device() const { return remote_.as<T>(); }

  // Both take their turn in the device's work.
  void push() const { device_.copy(on_host(), on_device()); }
  void pull() const { device_.copy(on_device(), on_host()); }

 private:
  const Device& device_;
  Pages host_;
  Pages remote_;
};

}  // namespace trainerd
