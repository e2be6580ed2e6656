#include "data/loading/loader.h"

#include <numeric>
#include <set>

#include "data/loading/order.h"
#include "data/storage/gzip_reader.h"
#include "data/storage/storage.h"
#include "tests/data/files.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr ImageShape kShape{3, 20, 24};

// The samples are sorted by class, and each image's one shade of gray identifies its class.
class Shades final : public InMemoryDataset {
 public:
  Shades(Index size, Index classes, Index block_bytes = 0)
      : size_(size), classes_(classes), block_bytes_(block_bytes) {}

  Index size() const override { return size_; }
  std::int32_t label(Index index) const override { return index * classes_ / size_; }
  ImageShape shape() const override { return kShape; }
  void copy(Index index, Pixels pixels) const override {
    std::fill(pixels.begin(), pixels.end(), 20 * label(index));
  }
  Index stored_bytes(Index /*index*/) const override { return 1000; }
  Index block_bytes() const override { return block_bytes_; }

 private:
  Index size_;
  Index classes_;
  Index block_bytes_;
};

std::vector<std::uint8_t> noise(ImageShape shape, int seed, int range = 256) {
  RandomStream draws({static_cast<std::uint32_t>(seed)});
  std::vector<std::uint8_t> pixels(shape.size());
  for (std::uint8_t& value : pixels) value = draws.below(range);
  return pixels;
}

double mean_of(Pixels pixels) {
  return std::accumulate(pixels.begin(), pixels.end(), 0.0) / static_cast<double>(pixels.size());
}

}  // namespace

TEST_CASE("lanes use every sample once with any batch sizes") {
  for (const Index size : {1, 2, 127, 1000, 4099}) {
    for (const Range batch : {Range{1, 1}, {8, 8}, {8, 24}, {7, 30}, {64, 5000}, {100, 64}}) {
      const LaneOrder order({size, batch.end}, batch.begin, 3, 1);
      std::vector<Index> samples(size);
      for (Index place = 0; place < size; ++place) samples[place] = order.at(2, place);
      std::sort(samples.begin(), samples.end());
      std::vector<Index> all(size);
      std::iota(all.begin(), all.end(), 0);
      CHECK(samples == all);
    }
  }
}

TEST_CASE("sorted shards give mixed slices and long runs on disk") {
  const Shades data(128'000, 1000, 1 << 20);
  const BatchSampler next = training_sampler(data, 256, {64, 1, 4}, 1, {}, 125);
  std::set<Index> samples;
  std::set<Index> classes;
  while (const std::optional<SliceRequest> slice = next()) {
    std::set<Index> own;
    for (const Index sample : slice->samples) own.insert(data.label(sample));
    CHECK(own.size() >= 60);
    classes.insert(own.begin(), own.end());
    samples.insert(slice->samples.begin(), slice->samples.end());
  }
  const auto starts_run = [&](Index sample) { return !samples.contains(sample - 1); };
  CHECK(samples.size() == 125 * 64);
  CHECK(std::count_if(samples.begin(), samples.end(), starts_run) < std::ssize(samples) / 12);
  CHECK(classes.size() > 250);  // The lane holds a quarter of the dataset.
}

TEST_CASE("version 2 of the sample order stays as released") {
  const auto start = [](Index classes) {
    const Shades data(500'000, classes, 1 << 20);
    return training_sampler(data, 6, {2, 1, 3}, 1234, {7, 2, 600}, 8)()
        .value_or(SliceRequest())
        .samples;
  };
  CHECK(start(10) == std::vector<Index>{249623, 308411});
  CHECK(start(1000) == std::vector<Index>{250625, 308283});
}

TEST_CASE("a mixed image has its targets' shares of the two classes") {
  for (const Augmentation& mixing : {Augmentation{.mixup = 1}, Augmentation{.cutmix = 1}}) {
    const auto data = std::make_shared<Shades>(70, 10);
    Loader loader(data, training_sampler(*data, 7, {7}, 1, {}, 10), {kShape, 1, mixing});
    std::vector<std::uint8_t> pixels(7 * kShape.size());
    std::vector<Target> targets(7);
    std::vector<BadSample> bad;
    double others = 0;
    while (loader.load(pixels, targets, bad) > 0) {
      for (Index n = 0; n < 7; ++n) {
        const Target& t = targets[n];
        const double shade = 20 * (t.label * t.amount + t.other_label * t.other_amount);
        CHECK(mean_of(Pixels(pixels).subspan(n * kShape.size(), kShape.size())) ==
              Approx(shade).margin(1));
        CHECK(t.total() == Approx(1));
        CHECK(t.amount >= t.other_amount);
        others += t.other_amount;
      }
    }
    CHECK(others / 70 > 0.1);
  }
}

TEST_CASE("random crops stay inside and have torchvision's mean area") {
  RandomStream draws({1});
  double area = 0;
  bool all_fit = true;
  for (int i = 0; i < 4000; ++i) {
    const Region r = random_resized_crop({3, 375, 500}, 0.08, draws).region;
    all_fit &= r.left >= 0 && r.top >= 0 && r.left + r.width <= 500 && r.top + r.height <= 375 &&
               r.width / r.height > 0.74 && r.width / r.height < 1.35;
    area += r.width * r.height / (375 * 500) / 4000;
  }
  CHECK(all_fit);
  CHECK(area == Approx(0.431).margin(0.012));
  CHECK(random_resized_crop({3, 1, 900}, 0.08, draws).region.height == 1);
}

TEST_CASE("padding shifts an image onto black and erasing keeps to its share") {
  RandomStream draws({2});
  std::set<Index> lost;
  for (int i = 0; i < 200; ++i) {
    std::vector<std::uint8_t> pixels(kShape.size(), 9);
    random_shift(kShape, pixels, 1, draws);
    lost.insert(std::count(pixels.begin(), pixels.end(), 0) / 3);
    std::fill(pixels.begin(), pixels.end(), 9);
    random_erase(kShape, pixels, draws);
    const double kept =
        std::count(pixels.begin(), pixels.end(), 9) / static_cast<double>(kShape.size());
    CHECK((kept > 0.6 && kept < 0.99));
  }
  CHECK(lost == std::set<Index>{0, 20, 24, 43});
}

TEST_CASE("a turn of the hue keeps the luma and colour jitter keeps grey grey") {
  RandomStream draws({3});
  std::vector<std::uint8_t> color{140, 110, 90};
  jitter_colors({3, 1, 1}, color, {.hue_jitter = 0.5}, draws);
  CHECK(color != std::vector<std::uint8_t>{140, 110, 90});
  CHECK(std::abs(luma(color[0], color[1], color[2]) - luma(140, 110, 90)) <= 1);
  std::vector<std::uint8_t> gray{100, 100, 100};
  jitter_colors({3, 1, 1}, gray, {.color_jitter = 0.4}, draws);
  CHECK((gray[0] == gray[1] && gray[1] == gray[2] && gray[0] != 100 && gray[0] >= 60 &&
         gray[0] <= 140));
}

TEST_CASE("a crop of a JPEG is that part of the whole with either Huffman decoder") {
  constexpr ImageShape kCrop{3, 40, 50};
  for (const int quality : {20, 90, 100}) {
    const ImageShape shape{quality == 20 ? 1 : 3, 101, 203};
    const std::string jpeg = encode_jpeg(shape, noise(shape, quality), quality);
    const std::vector<std::uint8_t> whole =
        decode_whole(*open_jpeg(jpeg, Huffman::libjpeg), {3, 101, 203});
    for (const Range corner : {Range{0, 0}, {64, 32}, {77, 45}, {153, 61}}) {
      const bool mirror = corner.begin % 2 == 1;
      std::vector<std::uint8_t> expected;
      for (Index i = 0; i < kCrop.height * kCrop.width; ++i) {
        const Index x =
            corner.begin + (mirror ? kCrop.width - 1 - i % kCrop.width : i % kCrop.width);
        const auto pixel = whole.begin() + 3 * ((corner.end + i / kCrop.width) * 203 + x);
        expected.insert(expected.end(), pixel, pixel + 3);
      }
      const Region region{static_cast<double>(corner.begin), static_cast<double>(corner.end), 50,
                          40};
      for (const Huffman huffman : {Huffman::builtin, Huffman::libjpeg}) {
        std::vector<std::uint8_t> got(kCrop.size());
        decode(*open_jpeg(jpeg, huffman), {region, mirror}, kCrop, got);
        CHECK((got == expected));
      }
    }
  }
}

TEST_CASE("any part of a gzipped file reads without all that precedes it") {
  const std::vector<std::uint8_t> values = noise({1, 1, 1 << 20}, 1, 16);
  const std::string half(values.begin(), values.end());
  const std::string content = half + half;
  const std::string packed = gzipped(half) + gzipped(half);
  Stream stream(StoredFile::of(packed), Stream::Compression::detect, 100'000);
  stream.skip_rest();
  CHECK(stream.position() == std::ssize(content));
  const std::vector<AccessPoint> points = stream.take_access_points();

  Index stored_bytes = 0;
  const StoredFile counted{std::ssize(packed), [&](Range range) {
                             stored_bytes += range.size();
                             return packed.substr(range.begin, range.size());
                           }};
  GzipReader gzip_reader;
  for (const Index begin : {1'900'000, 1'000'000, 1'100'000, 0, 555'555}) {
    stored_bytes = 0;
    CHECK((gzip_reader.read(0, counted, points, {begin, begin + 100'000}) ==
           content.substr(begin, 100'000)));
    CHECK(stored_bytes <= 1 << 18);
  }
}

TEST_CASE("read-ahead keeps to its bytes when files turn out large") {
  constexpr Index kFileBytes = 1 << 20;
  constexpr Index kSmallFiles = 300;
  struct Files final : Dataset {
    Index size() const override { return 100'000; }
    std::int32_t label(Index /*index*/) const override { return 0; }
    const Storage* storage() const override { return &disk; }
    std::vector<StoredImage> read(std::span<const Index> samples) const override {
      return {{std::string(samples[0] < kSmallFiles ? 64 << 10 : kFileBytes, 'x')}};
    }
    std::optional<Index> gap(Index earlier, Index /*later*/) const override {
      furthest = std::max(furthest, earlier);
      return std::nullopt;
    }
    Storage disk{{}};
    mutable Index furthest = 0;  // Each read begins by asking for its neighbours.
  };
  const auto files = std::make_shared<Files>();
  Index next = 0;
  ReadAhead ahead(
      files, [&] { return SliceRequest{.samples = {next++}}; }, 8 * kFileBytes);
  for (Index taken = 0; taken <= kSmallFiles; ++taken) ahead.take();
  const Index due_before_it_knew = files->furthest;
  for (Index taken = 0; taken < 10; ++taken) ahead.take();
  CHECK(due_before_it_knew > kSmallFiles + 10);
  CHECK(files->furthest == due_before_it_knew);
}

}  // namespace trainerd
