#include "daemon/train/gpu/prefetcher.h"

#include <omp.h>

#include "base/stopwatch.h"
#include "base/wait.h"

namespace trainerd::train {

Index Prefetcher::device_bytes(ImageShape shape, Index max_samples) {
  return 3 * max_samples * (shape.size() + Index{sizeof(Target)});
}

Prefetcher::Prefetcher(const Device& device, InputPipeline& input, ImageShape shape,
                       Index max_samples)
    : device_(device),
      input_(input),
      sample_bytes_(shape.size()),
      target_bytes_(max_samples * Index{sizeof(Target)}),
      buffers_{{{{device, pixels_offset(max_samples)}}, {{device, pixels_offset(max_samples)}}}},
      current_(device.allocate(pixels_offset(max_samples))) {
  device.finish();  // An upload would not wait until the new buffers have been zeroed.
}

void Prefetcher::start(const std::vector<Range>& slices) {
  const auto load = [this, slices, &buffer = buffers_[next_], threads = omp_get_max_threads()] {
    omp_set_num_threads(threads);
    buffer.count = 0;
    buffer.input_errors = {};
    for (const Range slice : slices) {
      const Pixels pixels = buffer.bytes.on_host().subspan(pixels_offset(buffer.count));
      buffer.count += slice.size();
      input_.load(pixels, buffer.targets().last(slice.size()), buffer.input_errors);
    }
  };
  // Only one thread may drive a device, so input that it decodes is loaded later, on this thread.
  loading_ =
      input_.decodes_on_device() ? std::async(std::launch::deferred, load) : pool_.start(load);
}

double Prefetcher::upload() {
  using namespace std::chrono_literals;
  std::ignore = poll_until(
      1h, [&] { return input_.decodes_on_device() || is_ready(loading_) || device_.is_idle(); });
  const Stopwatch wait;
  loading_.get();
  const double seconds = wait.seconds();
  const Buffer& buffer = buffers_[next_];
  device_.upload(std::as_bytes(buffer.bytes.on_host().first(pixels_offset(buffer.count))),
                 std::as_writable_bytes(buffer.bytes.on_device()));
  return device_.is_idle() ? seconds : 0;
}

void Prefetcher::cancel() {
  if (loading_.valid() && !input_.decodes_on_device()) loading_.wait();
  loading_ = {};
}

InputErrors Prefetcher::advance() {
  Buffer& buffer = buffers_[std::exchange(next_, 1 - next_)];
  device_.await_uploads();
  device_.copy(buffer.bytes.on_device().first(pixels_offset(buffer.count)),
               current_.as<std::uint8_t>());
  return std::move(buffer.input_errors);
}

}  // namespace trainerd::train
