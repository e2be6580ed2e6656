#pragma once

#include <array>

#include "base/crew.h"
#include "daemon/worker/input.h"
#include "daemon/worker/mirrored.h"

namespace trainerd {

// Brings samples to a device as bytes. While it computes on some, the next are loaded and uploaded.
class Feed {
 public:
  static Index device_bytes(ImageShape shape, Index most_samples);

  // A device is driven by one thread, so input that it decodes cannot be loaded on another.
  Feed(const Device& device, Input& input, ImageShape shape, Index most_samples,
       bool decodes_on_device);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed() { drop(); }

  // Starts on the input's next slices, which have these sizes. Until `collect` or `drop` the input
  // is the feed's.
  void start(const std::vector<Range>& slices);
  // Waits for them and starts their upload. Returns the seconds for which the device had no work.
  double collect();
  void drop();
  // Work given after this finds the samples that were last collected. The device must have been
  // idle at some time since the last delivery.
  Findings deliver();

  // These addresses never change, so recorded work can use them.
  const Target* targets(Index first) const;
  const std::uint8_t* pixels(Index first) const;
  std::span<const Target> targets_on_host() const;

 private:
  // All targets, and then the pixels.
  struct Parcel {
    Mirrored<std::byte> bytes;
    Index count = 0;
    Findings findings{};

    Target* targets() const { return reinterpret_cast<Target*>(bytes.on_host().data()); }
  };

  Index pixels_offset(Index sample) const { return target_bytes_ + sample * sample_bytes_; }
  void fill(Parcel& parcel, const std::vector<Range>& slices) const;

  const Device& device_;
  Input& input_;
  Index sample_bytes_;
  Index target_bytes_;
  bool decodes_on_device_;
  std::array<Parcel, 2> parcels_;
  Pages delivered_;
  int next_ = 0;
  Crew crew_{1};
  std::future<void> loading_;
};

}  // namespace trainerd
