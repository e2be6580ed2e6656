// A Device is a back end with its own memory that runs asynchronously: a GPU. This interface keeps
// CUDA's headers out of the trainer, which loads the implementation as a plug-in.
#pragma once

#include <functional>

#include "base/pixel_scaling.h"
#include "kernels/backend.h"
#include "kernels/jpeg_decoder.h"
#include "kernels/precision.h"
#include "kernels/update.h"

namespace trainerd::inline kernels {

struct DeviceOptions {
  int ordinal = 0;   // It counts the GPUs that this process can see.
  std::string name;  // It names the GPU and its libraries.
  Precision precision = Precision::fp32;
  bool deterministic = false;
  std::string cache;  // Autotuning results are kept in this folder, unless it is empty.
  bool tries_candidates = true;
};

// A CUDA graph holds work that was captured once and can be replayed with one call.
class CudaGraph {
 public:
  virtual ~CudaGraph() = default;
  virtual void replay() const = 0;
};

// This describes how uint8 NHWC images become a model's input.
struct ImageImport {
  Shape source;
  Shape target;  // Images of another size are resized to this, as on the CPU.
  PixelScaling scaling;
};

// These are the buffers that an optimizer step changes, in the device's memory.
struct StateView {
  std::span<const ParameterKind> parameter_kinds;  // Each covers kParameterAlignment floats.
  std::span<float> tensors;                        // They are laid out like the gradients.
  std::span<float> moments;                        // A slot is empty if the rule lacks it.
  std::span<float> squares;
  // Each multiplies the learning rate of kParameterAlignment floats. If it is empty, all are 1.
  std::span<const float> rate_scales{};
};

struct NoiseRange {
  float lowest;
  float highest;
};

// These are the Euclidean norms of the difference between two results, and of the expected one.
struct Difference {
  double error = 0;
  double expected = 0;

  // A NaN is never within the tolerance.
  bool is_within(double tolerance) const { return error <= tolerance * expected; }
};

class Device : public Backend {
 public:
  const Device* as_device() const final { return this; }
  virtual const DeviceOptions& options() const = 0;
  virtual Index free_bytes() const = 0;
  virtual bool is_idle() const = 0;

  // A copy inside a CUDA graph accepts no host memory but pinned memory.
  virtual Pages allocate_pinned(Index bytes) const = 0;
  // Uploads run on their own stream. Work queued after `await_uploads` sees their result.
  virtual void upload(std::span<const std::byte> pinned, std::span<std::byte> to) const = 0;
  virtual void await_uploads() const = 0;

  // This captures what `work` queues, addresses and values included, without running it. Each
  // kernel must have run before, because a first run may tune it or load its code.
  virtual std::unique_ptr<CudaGraph> capture(const std::function<void()>& work) const = 0;

  // This says if the spec's form is worth a trial. A library may still have no engine for it.
  virtual bool offers(const KernelSpec& spec) const = 0;
  // The values are uniform, and depend only on `stream` and their place.
  virtual void fill_with_noise(Shape shape, ElementType type, NoiseRange range, Index stream,
                               float* tensor) const = 0;
  // These two wait for the device. The second returns the milliseconds that the device took to
  // reach each call of `lap` from the one before, or from the start.
  virtual Difference compare(std::span<const float> got, std::span<const float> expected,
                             ElementType type) const = 0;
  using Lap = std::function<void()>;
  virtual std::vector<float> time_laps(const std::function<void(const Lap& lap)>& work) const = 0;

  virtual void import_images(const ImageImport& import, const std::uint8_t* pixels,
                             float* tensor) const = 0;
  // The decoder takes up to `target.n` images a call. This throws BadInput if nvJPEG is missing.
  virtual std::unique_ptr<JpegDecoder> make_jpeg_decoder(Shape target) const = 0;
  virtual void find_non_finite(std::span<const float> values, ErrorFlag* found) const = 0;

  // This applies an optimizer step. `commit` is in the device's memory too.
  virtual void commit(const Commit* commit, const StateView& state,
                      std::span<const float> sum) const = 0;
  // This sums the squares of the weights that decay, in as many parts as `sums` has.
  virtual void sum_squares(const StateView& state, std::span<double> sums) const = 0;
};

}  // namespace trainerd::inline kernels
