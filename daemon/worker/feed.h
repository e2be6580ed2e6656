#pragma once

#include <array>
#include <functional>

#include "daemon/worker/mirrored.h"
#include "data/dataset.h"

namespace trainerd {

// Brings samples to a device as bytes. While it computes on some, the next are read and uploaded.
class Feed {
 public:
  struct Order {
    struct Name {
      const Dataset* data = nullptr;
      Index epoch = 0;
      Index offset = 0;

      bool operator==(const Name&) const = default;
    };

    Name name;  // Orders of one name have the same samples.
    Index count = 0;
    std::function<Index(Index)> index_of;
  };

  static Index device_bytes(ImageShape shape, Index most_samples);

  Feed(const Device& device, ImageShape shape, Index most_samples);

  // Starts on an order that is likely to come next.
  void prefetch(const Order& order);
  // Work given after this finds the order's samples below. The device must have been idle at some
  // time since the last delivery.
  void deliver(const Order& order);

  // These addresses never change, so recorded work can use them.
  const std::int32_t* labels(Index first) const;
  const std::uint8_t* pixels(Index first) const;

 private:
  // A parcel holds all labels, and then the pixels.
  Index pixels_offset(Index sample) const { return label_bytes_ + sample * sample_bytes_; }

  const Device& device_;
  Index sample_bytes_;
  Index label_bytes_;
  std::array<Mirrored<std::byte>, 2> parcels_;
  Pages delivered_;
  int next_ = 0;
  Order::Name prefetched_;
};

}  // namespace trainerd
