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
  // The upload of a step that was given up must not land on top of what the decoder writes.
  if (std::exchange(has_unused_upload_, false) && input_.decodes_on_device()) {
    device_.await_uploads();
    device_.finish();
  }
  const auto load_all = [this, slices, &buffer = buffers_[next_], threads = omp_get_max_threads()] {
    omp_set_num_threads(threads);
    buffer.count = 0;
    buffer.input_errors = {};
    buffer.is_on_device.clear();
    for (const Range slice : slices) load(buffer, slice);
  };
  // Only one thread may drive a device, so input that it decodes is loaded by `upload`, on this
  // thread. The caller has launched a step by then, which runs meanwhile.
  loading_ = input_.decodes_on_device() ? std::async(std::launch::deferred, load_all)
                                        : pool_.start(load_all);
}

void Prefetcher::load(Buffer& buffer, Range slice) {
  const Index offset = pixels_offset(buffer.count);
  DeviceSlice on_device{buffer.bytes.on_device().subspan(offset), std::vector<bool>(slice.size())};
  buffer.count += slice.size();
  input_.load(buffer.bytes.on_host().subspan(offset), buffer.targets().last(slice.size()),
              buffer.input_errors, &on_device);
  buffer.is_on_device.insert(buffer.is_on_device.end(), on_device.is_complete.begin(),
                             on_device.is_complete.end());
}

// Each gap between the images that the GPU decoded takes one copy. The first holds the targets.
void Prefetcher::upload_host_parts(const Buffer& buffer) const {
  const auto upload_bytes = [&](Index begin, Index end) {
    device_.upload(std::as_bytes(buffer.bytes.on_host().subspan(begin, end - begin)),
                   std::as_writable_bytes(buffer.bytes.on_device().subspan(begin, end - begin)));
  };
  Index begin = 0;
  for (Index n = 0; n <= buffer.count; ++n) {
    if (n < buffer.count && !buffer.is_on_device[n]) continue;
    if (begin < pixels_offset(n)) upload_bytes(begin, pixels_offset(n));
    begin = pixels_offset(n + 1);
  }
}

double Prefetcher::upload() {
  using namespace std::chrono_literals;
  std::ignore = poll_until(
      1h, [&] { return input_.decodes_on_device() || is_ready(loading_) || device_.is_idle(); });
  const Stopwatch wait;
  loading_.get();
  const double seconds = wait.seconds();
  upload_host_parts(buffers_[next_]);
  has_unused_upload_ = true;
  return device_.is_idle() ? seconds : 0;
}

void Prefetcher::cancel() {
  if (loading_.valid() && !input_.decodes_on_device()) loading_.wait();
  loading_ = {};
}

InputErrors Prefetcher::advance() {
  Buffer& buffer = buffers_[std::exchange(next_, 1 - next_)];
  has_unused_upload_ = false;
  device_.await_uploads();
  device_.copy(buffer.bytes.on_device().first(pixels_offset(buffer.count)),
               current_.as<std::uint8_t>());
  return std::move(buffer.input_errors);
}

}  // namespace trainerd::train
