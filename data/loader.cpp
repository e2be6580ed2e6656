#include "data/loader.h"

#include <numeric>

#include "base/error.h"
#include "base/parallel.h"

namespace trainerd {
namespace {

constexpr int kMostStandIns = 16;

}  // namespace

// On one slice.
class Loader::Work {
 public:
  Work(Loader& loader, ReadAhead::Slice slice, Pixels pixels, std::span<Target> targets)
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

  Index run(std::vector<BadSample>& bad) {
    if (options_.accelerator && !slice_.images.empty()) accelerate();
    parallel_tasks(count_, [&](Index n) { load(n); });
    if (augmentation_.mixup > 0 || augmentation_.cutmix > 0) mix();
    for (Index n = 0; n < count_; ++n) {
      if (is_training_) weigh(targets_[n]);
      bad.insert(bad.end(), bad_[n].begin(), bad_[n].end());
    }
    return count_;
  }

 private:
  Pixels pixels_of(Index n) const {
    return pixels_.subspan(n * options_.shape.size(), options_.shape.size());
  }
  Draws draws(Purpose purpose, Index n, Index stream = 0) const {
    const SliceRequest& request = slice_.request;
    return Draws(
        random_block(options_.seed, purpose, request.step, request.first_place + n, stream));
  }

  Crop crop_of(Index n, ImageShape image) const {
    Draws random = draws(Purpose::crop, n);
    const bool mirror = random.chance(0.5) && augmentation_.flip;
    Crop crop = augmentation_.cropping == Augmentation::Cropping::random_resized
                    ? random_resized_crop(image, augmentation_.least_crop_area, random)
                    : centre_crop(image, options_.shape, options_.centre_share);
    crop.mirror = mirror;
    return crop;
  }

  void accelerate() {
    std::vector<DecodeOffer> offers(count_);
    parallel_tasks(count_, [&](Index n) {
      const StoredImage& image = slice_.images[n];
      if (image.bare_shape || !is_jpeg(image.bytes) || !has_jpeg_end(image.bytes)) return;
      try {
        const std::unique_ptr<ImageReader> reader = open_image(image);
        if (!reader->is_plain_jpeg()) return;
        offers[n] = {&image, reader->shape(), crop_of(n, reader->shape()), pixels_of(n)};
      } catch (const BadRecord&) {
        return;  // The processor finds it again.
      }
    });
    std::erase_if(offers, [](const DecodeOffer& offer) { return offer.image == nullptr; });
    options_.accelerator(offers);
    for (const DecodeOffer& offer : offers)
      is_decoded_[offer.image - slice_.images.data()] = offer.is_done;
  }

  void load(Index n) {
    Index sample = slice_.request.samples[n];
    bool is_good =
        is_decoded_[n] ||
        (slice_.images.empty() ? try_decode(n, sample, loader_.read_ahead_.read_one(sample))
                               : try_decode(n, sample, slice_.images[n]));
    Draws stand_ins = draws(Purpose::stand_in, n);
    for (int attempt = 0; !is_good && is_training_ && attempt < kMostStandIns; ++attempt) {
      sample = stand_ins.below(dataset_.size());
      is_good = try_decode(n, sample, loader_.read_ahead_.read_one(sample));
    }
    targets_[n] = is_good ? Target{dataset_.label(sample)} : Target::none();
    if (is_good) return vary(n);
    std::fill_n(pixels_of(n).begin(), options_.shape.size(), 0);
  }

  bool try_decode(Index n, Index sample, const StoredImage& image) {
    try {
      const std::unique_ptr<ImageReader> reader = open_image(image);
      decode(*reader, crop_of(n, upright_shape(*reader)), options_.shape, pixels_of(n));
      return true;
    } catch (const BadRecord& fault) {
      bad_[n].push_back(
          {is_training_, sample, fmt::format("{} {}", dataset_.name_of(sample), fault.what())});
      return false;
    }
  }

  void vary(Index n) const {
    if (augmentation_.cropping == Augmentation::Cropping::pad) {
      Draws random = draws(Purpose::crop, n, 1);
      shift(options_.shape, pixels_of(n), augmentation_.padding, random);
    }
    if (augmentation_.colour_jitter > 0 || augmentation_.hue_jitter > 0) {
      Draws random = draws(Purpose::colour, n);
      jitter_colours(options_.shape, pixels_of(n), augmentation_, random);
    }
    if (augmentation_.erasing > 0) {
      Draws random = draws(Purpose::erasing, n);
      if (random.chance(augmentation_.erasing)) erase(options_.shape, pixels_of(n), random);
    }
  }

  void mix() const {
    Draws random = draws(Purpose::mixing, 0);
    const Mixture mixture(options_.shape, augmentation_, random);
    const auto mixed = [share = mixture.other_share()](Target own, Target other) {
      if (share > 0.5F) std::swap(own, other);  // The larger part gives the label.
      const float minor = std::min(share, 1 - share);
      return Target{own.label, own.amount * (1 - minor), other.label, other.amount * minor};
    };
    parallel_for(count_ / 2, [&](Index n) {
      const Index partner = count_ - 1 - n;
      mixture.apply(pixels_of(n), pixels_of(partner));
      const Target first = targets_[n];
      targets_[n] = mixed(first, targets_[partner]);
      targets_[partner] = mixed(targets_[partner], first);
    });
  }

  void weigh(Target& target) const {
    if (!options_.class_weights.empty()) {
      target.amount *= options_.class_weights[target.label];
      target.other_amount *= options_.class_weights[target.other_label];
    }
    const auto smoothing = static_cast<float>(augmentation_.label_smoothing);
    target.spread = smoothing * target.total();
    target.amount *= 1 - smoothing;
    target.other_amount *= 1 - smoothing;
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

Loader::Loader(SharedDataset dataset, Itinerary itinerary, LoaderOptions options)
    : dataset_(std::move(dataset)),
      options_(std::move(options)),
      read_ahead_(dataset_, std::move(itinerary), options_.read_ahead_bytes) {}

Index Loader::load(Pixels pixels, std::span<Target> targets, std::vector<BadSample>& bad) {
  std::optional<ReadAhead::Slice> slice = read_ahead_.take();
  return slice ? Work(*this, std::move(*slice), pixels, targets).run(bad) : 0;
}

std::vector<float> balanced_weights(const std::vector<Index>& class_counts) {
  const auto samples = static_cast<double>(std::reduce(class_counts.begin(), class_counts.end()));
  const auto classes = static_cast<double>(std::ssize(class_counts) -
                                           std::count(class_counts.begin(), class_counts.end(), 0));
  std::vector<float> weights;
  weights.reserve(class_counts.size());
  for (const Index count : class_counts) {
    weights.push_back(
        count == 0 ? 0 : static_cast<float>(samples / classes / static_cast<double>(count)));
  }
  return weights;
}

}  // namespace trainerd
