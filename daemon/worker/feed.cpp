#include "daemon/worker/feed.h"

#include <omp.h>

#include "base/stopwatch.h"
#include "base/wait.h"

namespace trainerd {

Index Feed::device_bytes(ImageShape shape, Index most_samples) {
  return 3 * most_samples * (shape.size() + Index{sizeof(Target)});
}

Feed::Feed(const Device& device, Input& input, ImageShape shape, Index most_samples,
           bool decodes_on_device)
    : device_(device),
      input_(input),
      sample_bytes_(shape.size()),
      target_bytes_(most_samples * Index{sizeof(Target)}),
      decodes_on_device_(decodes_on_device),
      parcels_{{{{device, pixels_offset(most_samples)}}, {{device, pixels_offset(most_samples)}}}},
      delivered_(device.allocate(pixels_offset(most_samples))) {
  device.finish();  // Uploads do not wait for the clearing.
}

void Feed::fill(Parcel& parcel, const std::vector<Range>& slices) const {
  const Pixels bytes(reinterpret_cast<std::uint8_t*>(parcel.bytes.on_host().data()),
                     parcel.bytes.on_host().size());
  parcel.count = 0;
  parcel.findings = {};
  for (const Range slice : slices) {
    input_.load(bytes.subspan(pixels_offset(parcel.count)),
                std::span(parcel.targets() + parcel.count, slice.size()), parcel.findings);
    parcel.count += slice.size();
  }
}

void Feed::start(const std::vector<Range>& slices) {
  const auto load = [this, slices, &parcel = parcels_[next_], threads = omp_get_max_threads()] {
    omp_set_num_threads(threads);
    fill(parcel, slices);
  };
  loading_ = decodes_on_device_ ? std::async(std::launch::deferred, load) : crew_.start(load);
}

double Feed::collect() {
  using namespace std::chrono_literals;
  std::ignore =
      poll_until(1h, [&] { return decodes_on_device_ || is_ready(loading_) || device_.is_idle(); });
  const Stopwatch wait;
  loading_.get();
  const double seconds = wait.seconds();
  const Parcel& parcel = parcels_[next_];
  device_.upload(parcel.bytes.on_host().first(pixels_offset(parcel.count)),
                 parcel.bytes.on_device());
  return device_.is_idle() ? seconds : 0;
}

void Feed::drop() {
  if (loading_.valid() && !decodes_on_device_) loading_.wait();
  loading_ = {};
}

Findings Feed::deliver() {
  Parcel& parcel = parcels_[std::exchange(next_, 1 - next_)];
  device_.await_uploads();
  device_.copy(parcel.bytes.on_device().first(pixels_offset(parcel.count)),
               delivered_.as<std::byte>());
  return std::move(parcel.findings);
}

const Target* Feed::targets(Index first) const { return delivered_.as<Target>().data() + first; }

const std::uint8_t* Feed::pixels(Index first) const {
  return delivered_.as<std::uint8_t>().data() + pixels_offset(first);
}

std::span<const Target> Feed::targets_on_host() const {
  const Parcel& parcel = parcels_[1 - next_];
  return {parcel.targets(), static_cast<std::size_t>(parcel.count)};
}

}  // namespace trainerd
