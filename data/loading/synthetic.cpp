#include "data/loading/synthetic.h"

#include <cstring>

#include "base/error.h"
#include "base/random.h"

namespace trainerd::inline data {
namespace {

class NoiseDataset final : public InMemoryDataset {
 public:
  NoiseDataset(Index size, ImageShape shape, Index classes, std::uint64_t seed)
      : size_(size), shape_(shape), classes_(classes), seed_(seed) {}

  Index size() const override { return size_; }
  ImageShape shape() const override { return shape_; }
  std::int32_t label(Index index) const override {
    return static_cast<std::int32_t>(key_of(index)[2] % classes_);
  }

  void copy(Index index, Pixels pixels) const override {
    const ElementBits bits{key_of(index)};
    const std::size_t words = pixels.size() / sizeof(std::uint32_t);
    for (std::size_t i = 0; i < words; ++i) {
      const std::uint32_t word = bits.at(i);
      std::memcpy(&pixels[i * sizeof word], &word, sizeof word);
    }
    for (std::size_t i = words * sizeof(std::uint32_t); i < pixels.size(); ++i) {
      pixels[i] = bits.at(i);
    }
  }

 private:
  RandomBlock key_of(Index index) const {
    return random_block(seed_, Purpose::synthetic, index, 0, 0);
  }

  Index size_;
  ImageShape shape_;
  Index classes_;
  std::uint64_t seed_;
};

class BlankDataset final : public InMemoryDataset {
 public:
  Index size() const override { return 10'000; }
  ImageShape shape() const override { return {1, 28, 28}; }
  std::int32_t label(Index /*index*/) const override { return 0; }
  void copy(Index /*index*/, Pixels pixels) const override { std::ranges::fill(pixels, 0xFF); }
};

}  // namespace

Data make_synthetic_data(std::string_view dataset_name, ImageShape shape, Index classes,
                         std::uint64_t seed) {
  const bool is_small = dataset_name == "mnist" || dataset_name == "cifar10";
  ensure(is_small || dataset_name == "imagenet", "synthetic data mimics a known data set");
  if (classes == 0) classes = is_small ? 10 : 1001;  // tf_cnn_benchmarks adds a background class.
  const Index size = dataset_name == "mnist" ? 60'000 : is_small ? 50'000 : 1'281'167;
  return {.name = fmt::format("{} (synthetic)", dataset_name),
          .format = "noise",
          .training = std::make_shared<NoiseDataset>(size, shape, classes, seed),
          .validation = nullptr,
          .classes = ClassMap::numbered(classes),
          .fingerprint = fmt::format("synthetic {}", dataset_name),
          .common_shape = shape,
          .is_in_memory = true};
}

Data make_blank_data() {
  const auto images = std::make_shared<BlankDataset>();
  return {.name = "blank images",
          .format = "blank",
          .training = images,
          .validation = images,
          .classes = ClassMap::numbered(10),
          .fingerprint = "blank",
          .common_shape = images->shape(),
          .is_in_memory = true};
}

}  // namespace trainerd::inline data
