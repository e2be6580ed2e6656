#pragma once

#include <functional>

#include "base/pixel_scaling.h"
#include "kernels/backend.h"
#include "kernels/jpeg_decoder.h"
#include "kernels/precision.h"
#include "kernels/update.h"

namespace trainerd {

struct DeviceOptions {
  int ordinal = 0;   // Among the cards that this process sees.
  std::string name;  // Of the card and its software.
  Precision precision = Precision::fp32;
  bool deterministic = false;
  std::string cache;  // A folder in which to keep what was learned under this name, or empty.
};

// Work that was recorded once, and can be given again with one call.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() const = 0;
};

// How images of bytes, with each pixel's channels together, become a model's input.
struct ImageImport {
  Shape source;
  Shape target;  // Other sides are resized as data/image/taps.h does it.
  PixelScaling scaling;
};

// What a commit changes, in the device's memory.
struct StateView {
  std::span<const Treatment> treatments;  // For each grain of the tensors.
  std::span<float> tensors;               // Laid out like a step's sum.
  std::span<float> moments;               // Empty where the rule has none.
  std::span<float> squares;
};

// A back end with a memory and a pace of its own: a GPU.
class Device : public Backend {
 public:
  virtual Index free_bytes() const = 0;
  virtual bool is_idle() const = 0;

  // Host memory that the device copies without the host's help. Recorded copies take no other.
  virtual Pages allocate_pinned(Index bytes) const = 0;
  // Copies at once, beside the other work. What is given after `await_uploads` sees the result.
  virtual void upload(std::span<const std::byte> pinned, std::span<std::byte> to) const = 0;
  virtual void await_uploads() const = 0;

  // Keeps what `work` gives to the device, addresses and values included, and does none of it.
  // Each kernel must have run before, since its first run tunes it.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& work) const = 0;

  virtual void import_images(const ImageImport& import, const std::uint8_t* pixels,
                             float* tensor) const = 0;
  // For up to `target.n` images at a time. Throws BadInput if its library is missing.
  virtual std::unique_ptr<JpegDecoder> make_jpeg_decoder(Shape target) const = 0;
  virtual void find_non_finite(std::span<const float> values, Alarm* found) const = 0;

  // `commit` is in the device's memory too.
  virtual void commit(const Commit* commit, const StateView& state,
                      std::span<const float> sum) const = 0;
  // The squares of the weights that decay, summed in as many parts as `sums` has.
  virtual void sum_squares(const StateView& state, std::span<double> sums) const = 0;
};

}  // namespace trainerd
