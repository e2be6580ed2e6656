// Loader is trainerd's DataLoader: it reads, decodes and augments the slices that a sampler names.

#pragma once

#include "data/loading/augment.h"
#include "data/loading/bad_records.h"
#include "data/loading/read_ahead.h"

namespace trainerd::inline data {

// A DecodeRequest offers an upright JPEG to the GPU. The CPU decodes those that are not done.
struct DecodeRequest {
  const StoredImage* image;
  ImageShape stored;
  Crop crop;
  Index place;  // This is the image's index in its slice.
  bool is_done = false;
};

// A DecodeBatch holds the requests of one slice. Both spans of pixels cover the whole slice.
struct DecodeBatch {
  std::vector<DecodeRequest> requests;
  Pixels on_device;
  Pixels on_host;
  // These flags make the CPU change the pixels. If there are any, the decoder must copy its images
  // to `on_host`. Otherwise it may leave anything there.
  std::vector<std::string> host_flags;
  bool is_deterministic = false;
};
using DeviceDecoder = std::function<void(DecodeBatch&)>;

// A DeviceSlice is the memory on the GPU into which a slice is decoded.
struct DeviceSlice {
  Pixels pixels;
  // The loader marks the images that are complete in `pixels`. The caller must upload the others.
  std::vector<bool> is_complete;
};

struct LoaderOptions {
  ImageShape shape;
  double center_crop_fraction = 1;             // It applies when there is no random crop.
  std::optional<Augmentation> augmentation{};  // It is set only for training.
  std::vector<float> class_weights{};          // If it is empty, every weight is 1.
  std::uint64_t seed = 0;
  Index read_ahead_bytes = 0;
  CropMode crop_mode = CropMode::center;
  // Without it, resizing is bilinear. With it, a crop that is not random is also exact.
  std::optional<Interpolation> interpolation{};
  Color letterbox_color{};
  DeviceDecoder device_decoder{};
  bool is_deterministic = false;  // The device decoder is told of --deterministic.
};

// A slice depends only on the data, the options and its request. In training, the seed chooses a
// replacement for a bad record. In validation, a bad record gets Target::none().
class Loader {
 public:
  Loader(SharedDataset dataset, BatchSampler sampler, LoaderOptions options);

  // This loads the next slice on all threads, appends its bad samples to `bad`, and returns its
  // size, which is 0 after the last slice. It throws Error if the storage fails or hangs.
  // `on_device` is needed if the options have a device decoder.
  Index load(Pixels pixels, std::span<Target> targets, std::vector<BadSample>& bad,
             DeviceSlice* on_device = nullptr);

 private:
  class SliceTask;

  SharedDataset dataset_;
  LoaderOptions options_;
  ReadAhead read_ahead_;
};

// This returns the `n`th sample of a slice if it can be read. In training, the seed chooses
// stand-ins for one that cannot.
std::optional<Index> readable_sample(
    const SliceRequest& request, Index n, Index dataset_size, const LoaderOptions& options,
    const std::function<bool(Index sample, bool is_stand_in)>& try_read);
// This applies the class weights and the label smoothing, in training.
void weight_and_smooth(const LoaderOptions& options, Target& target);

// These class weights make all classes count equally, and average 1 over the samples.
std::vector<float> balanced_weights(const std::vector<Index>& class_counts);

}  // namespace trainerd::inline data
