#include "daemon/worker/feed.h"

#include "base/parallel.h"

namespace trainerd {

Index Feed::device_bytes(ImageShape shape, Index most_samples) {
  return 3 * most_samples * (shape.size() + Index{sizeof(std::int32_t)});
}

Feed::Feed(const Device& device, ImageShape shape, Index most_samples)
    : device_(device),
      sample_bytes_(shape.size()),
      label_bytes_(most_samples * Index{sizeof(std::int32_t)}),
      parcels_{{{device, pixels_offset(most_samples)}, {device, pixels_offset(most_samples)}}},
      delivered_(device.allocate(pixels_offset(most_samples))) {
  device.finish();  // Uploads do not wait for the clearing.
}

void Feed::prefetch(const Order& order) {
  const Mirrored<std::byte>& parcel = parcels_[next_];
  std::byte* bytes = parcel.on_host().data();
  parallel_for(order.count, [&](Index n) {
    const Index index = order.index_of(n);
    reinterpret_cast<std::int32_t*>(bytes)[n] = order.name.data->label(index);
    order.name.data->read(index, {reinterpret_cast<std::uint8_t*>(bytes + pixels_offset(n)),
                                  static_cast<std::size_t>(sample_bytes_)});
  });
  device_.upload(parcel.on_host().first(pixels_offset(order.count)), parcel.on_device());
  prefetched_ = order.name;
}

void Feed::deliver(const Order& order) {
  if (prefetched_ != order.name) prefetch(order);
  device_.await_uploads();
  device_.copy(parcels_[next_].on_device().first(pixels_offset(order.count)),
               delivered_.as<std::byte>());
  next_ = 1 - next_;
  prefetched_ = {};
}

const std::int32_t* Feed::labels(Index first) const {
  return delivered_.as<std::int32_t>().data() + first;
}

const std::uint8_t* Feed::pixels(Index first) const {
  return delivered_.as<std::uint8_t>().data() + pixels_offset(first);
}

}  // namespace trainerd
