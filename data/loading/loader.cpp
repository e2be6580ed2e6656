#include "data/loading/loader.h"

#include <numeric>

#include "base/error.h"
#include "base/parallel.h"

namespace trainerd::inline data {

// A SliceTask decodes and augments one slice.
class Loader::SliceTask {
 public:
  SliceTask(Loader& loader, ReadAhead::Slice slice, Pixels pixels, std::span<Target> targets)
      : loader_(loader),
        dataset_(*loader.dataset_),
        options_(loader.options_),
        is_training_(options_.augmentation.has_value()),
        augmentation_(options_.augmentation.value_or(Augmentation())),
        slice_(std::move(slice)),
        count_(std::ssize(slice_.request.samples)),
        pixels_(pixels),
        targets_(targets),
        is_decoded_(count_),
        bad_(count_) {
    ensure(count_ <= std::ssize(targets) && count_ * options_.shape.size() <= std::ssize(pixels),
           "there is room for the slice");
  }

  Index run(std::vector<BadSample>& bad, DeviceSlice* on_device) {
    if (options_.device_decoder && !slice_.images.empty()) {
      ensure(on_device != nullptr, "a slice that the GPU decodes has memory there");
      decode_on_device(*on_device);
    }
    parallel_tasks(count_, [&](Index n) { load(n); });
    if (augmentation_.mixup > 0 || augmentation_.cutmix > 0) mix();
    for (Index n = 0; n < count_; ++n) {
      weight_and_smooth(options_, targets_[n]);
      bad.insert(bad.end(), bad_[n].begin(), bad_[n].end());
    }
    return count_;
  }

 private:
  Pixels pixels_of(Index n) const {
    return pixels_.subspan(n * options_.shape.size(), options_.shape.size());
  }
  RandomStream random_stream(Purpose purpose, Index n, Index stream = 0) const {
    const SliceRequest& request = slice_.request;
    return RandomStream(
        random_block(options_.seed, purpose, request.step, request.batch_offset + n, stream));
  }
  Interpolation interpolation() const {
    return options_.interpolation.value_or(Interpolation::bilinear);
  }

  bool crops_at_random() const {
    return augmentation_.cropping == Augmentation::Cropping::random_resized;
  }

  Crop crop_of(Index n, ImageShape image) const {
    RandomStream random = random_stream(Purpose::crop, n);
    const bool mirror = random.chance(0.5) && augmentation_.flip;
    const bool is_random = crops_at_random();
    Crop crop = is_random ? random_resized_crop(image, augmentation_.min_crop_area, random,
                                                augmentation_.crop_aspect)
                          : center_crop(image, options_.shape, options_.center_crop_fraction,
                                        options_.crop_mode);
    crop.mirror = mirror;
    crop.interpolation = interpolation();
    crop.is_exact = options_.interpolation.has_value() && !is_random;
    return crop;
  }

  bool has_letterbox() const {
    return options_.crop_mode == CropMode::letterbox && !crops_at_random();
  }

  void finish_crop(ImageShape image, const Crop& crop, Pixels pixels) const {
    if (!has_letterbox()) return;
    paint_letterbox(image, options_.shape, crop.mirror, options_.letterbox_color, pixels);
  }

  // This names every option with which `finish_crop`, `augment` or `mix` changes pixels.
  std::vector<std::string> flags_that_change_pixels() const {
    const std::pair<bool, const char*> flags[] = {
        {has_letterbox(), "the letterbox of --crop or --eval_crop_mode"},
        {augmentation_.cropping == Augmentation::Cropping::pad, "--crop=pad"},
        {augmentation_.auto_augment.policy != AutoAugment::Policy::none, "--auto_augment"},
        {augmentation_.color_jitter > 0, "--color_jitter"},
        {augmentation_.hue_jitter > 0, "--hue_jitter"},
        {augmentation_.erasing > 0, "--random_erasing"},
        {augmentation_.mixup > 0, "--mixup"},
        {augmentation_.cutmix > 0, "--cutmix"}};
    std::vector<std::string> names;
    for (const auto& [is_on, name] : flags) {
      if (is_on) names.emplace_back(name);
    }
    return names;
  }

  std::vector<DecodeRequest> decode_requests() const {
    std::vector<DecodeRequest> requests(count_);
    parallel_tasks(count_, [&](Index n) {
      const StoredImage& image = slice_.images[n];
      if (image.raw_shape || !is_jpeg(image.bytes) || !has_jpeg_end(image.bytes)) return;
      try {
        const std::unique_ptr<ImageReader> reader = open_image(image);
        if (!reader->is_plain_jpeg()) return;
        requests[n] = {&image, reader->shape(), crop_of(n, reader->shape()), n};
      } catch (const BadRecord&) {
        return;  // The CPU decoder will meet the same error and report it.
      }
    });
    std::erase_if(requests, [](const DecodeRequest& request) { return request.image == nullptr; });
    return requests;
  }

  void decode_on_device(DeviceSlice& on_device) {
    const Index bytes = count_ * options_.shape.size();
    DecodeBatch batch{decode_requests(), on_device.pixels.first(bytes), pixels_.first(bytes),
                      flags_that_change_pixels(), options_.is_deterministic};
    options_.device_decoder(batch);
    for (const DecodeRequest& request : batch.requests) {
      is_decoded_[request.place] = request.is_done;
      if (request.is_done) finish_crop(request.stored, request.crop, pixels_of(request.place));
    }
    if (batch.host_flags.empty()) on_device.is_complete = is_decoded_;
  }

  void load(Index n) {
    const std::optional<Index> sample = readable_sample(
        slice_.request, n, dataset_.size(), options_, [&](Index one, bool is_stand_in) {
          if (is_stand_in || slice_.images.empty())
            return try_decode(n, one, loader_.read_ahead_.read_one(one));
          return is_decoded_[n] || try_decode(n, one, slice_.images[n]);
        });
    targets_[n] = sample ? Target{dataset_.label(*sample)} : Target::none();
    if (sample) return augment(n);
    std::fill_n(pixels_of(n).begin(), options_.shape.size(), 0);
  }

  bool try_decode(Index n, Index sample, const StoredImage& image) {
    try {
      const std::unique_ptr<ImageReader> reader = open_image(image);
      const ImageShape upright = upright_shape(*reader);
      const Crop crop = crop_of(n, upright);
      decode(*reader, crop, options_.shape, pixels_of(n));
      finish_crop(upright, crop, pixels_of(n));
      return true;
    } catch (const BadRecord& error) {
      bad_[n].push_back(
          {is_training_, sample, fmt::format("{} {}", dataset_.name_of(sample), error.what())});
      return false;
    }
  }

  void augment(Index n) const {
    if (augmentation_.cropping == Augmentation::Cropping::pad) {
      RandomStream random = random_stream(Purpose::crop, n, 1);
      random_shift(options_.shape, pixels_of(n), augmentation_.padding, random);
    }
    if (const AutoAugment& policy = augmentation_.auto_augment;
        policy.policy != AutoAugment::Policy::none) {
      RandomStream random = random_stream(Purpose::auto_augment, n);
      for (const ImageOp& op : draw_ops(policy, options_.shape, random))
        op.apply(options_.shape, pixels_of(n), interpolation(), policy.fill);
    }
    if (augmentation_.color_jitter > 0 || augmentation_.hue_jitter > 0) {
      RandomStream random = random_stream(Purpose::colour, n);
      jitter_colors(options_.shape, pixels_of(n), augmentation_, random);
    }
    if (augmentation_.erasing > 0) {
      RandomStream random = random_stream(Purpose::erasing, n);
      if (random.chance(augmentation_.erasing)) random_erase(options_.shape, pixels_of(n), random);
    }
  }

  void mix() const {
    RandomStream random = random_stream(Purpose::mixing, 0);
    const SampleMixer mixer(options_.shape, augmentation_, random);
    const auto mixed = [share = mixer.other_share()](Target own, Target other) {
      if (share > 0.5F) std::swap(own, other);  // The larger share gives the main label.
      const float minor = std::min(share, 1 - share);
      return Target{own.label, own.amount * (1 - minor), other.label, other.amount * minor};
    };
    parallel_for(count_ / 2, [&](Index n) {
      const Index partner = count_ - 1 - n;
      mixer.apply(pixels_of(n), pixels_of(partner));
      const Target first = targets_[n];
      targets_[n] = mixed(first, targets_[partner]);
      targets_[partner] = mixed(targets_[partner], first);
    });
  }

  Loader& loader_;
  const Dataset& dataset_;
  const LoaderOptions& options_;
  bool is_training_;
  Augmentation augmentation_;
  ReadAhead::Slice slice_;
  Index count_;
  Pixels pixels_;
  std::span<Target> targets_;
  std::vector<bool> is_decoded_;
  std::vector<std::vector<BadSample>> bad_;
};

Loader::Loader(SharedDataset dataset, BatchSampler sampler, LoaderOptions options)
    : dataset_(std::move(dataset)),
      options_(std::move(options)),
      read_ahead_(dataset_, std::move(sampler), options_.read_ahead_bytes) {}

Index Loader::load(Pixels pixels, std::span<Target> targets, std::vector<BadSample>& bad,
                   DeviceSlice* on_device) {
  std::optional<ReadAhead::Slice> slice = read_ahead_.take();
  return slice ? SliceTask(*this, std::move(*slice), pixels, targets).run(bad, on_device) : 0;
}

std::optional<Index> readable_sample(
    const SliceRequest& request, Index n, Index dataset_size, const LoaderOptions& options,
    const std::function<bool(Index sample, bool is_stand_in)>& try_read) {
  constexpr int kMaxStandIns = 16;
  if (try_read(request.samples[n], false)) return request.samples[n];
  RandomStream stand_ins(
      random_block(options.seed, Purpose::stand_in, request.step, request.batch_offset + n, 0));
  for (int attempt = 0; options.augmentation && attempt < kMaxStandIns; ++attempt) {
    if (const Index sample = stand_ins.below(dataset_size); try_read(sample, true)) return sample;
  }
  return std::nullopt;
}

void weight_and_smooth(const LoaderOptions& options, Target& target) {
  if (!options.augmentation) return;
  if (!options.class_weights.empty()) {
    target.amount *= options.class_weights[target.label];
    target.other_amount *= options.class_weights[target.other_label];
  }
  const auto smoothing = static_cast<float>(options.augmentation->label_smoothing);
  target.spread = smoothing * target.total();
  target.amount *= 1 - smoothing;
  target.other_amount *= 1 - smoothing;
}

std::vector<float> balanced_weights(const std::vector<Index>& class_counts) {
  const auto samples = static_cast<double>(std::reduce(class_counts.begin(), class_counts.end()));
  const auto classes =
      static_cast<double>(std::ssize(class_counts) - std::ranges::count(class_counts, 0));
  std::vector<float> weights;
  weights.reserve(class_counts.size());
  for (const Index count : class_counts) {
    weights.push_back(
        count == 0 ? 0 : static_cast<float>(samples / classes / static_cast<double>(count)));
  }
  return weights;
}

}  // namespace trainerd::inline data
