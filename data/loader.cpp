#include "data/loader.h"

#include <cmath>

#include "base/error.h"
#include "base/parallel.h"

namespace trainerd {

Loader::Loader(const LoaderOptions& options)
    : options_(options),
      rows_(taps_for(options.source.height, options.target.height)),
      columns_(taps_for(options.source.width, options.target.width)),
      pixels_(options.most_samples * options.source.size()),
      images_(options.most_samples * options.target.size() * kFloatBytes),
      labels_(options.most_samples) {}

// A triangle filter, widened when shrinking so that it does not alias: PyTorch's bilinear mode with
// antialias=True.
std::vector<Loader::Taps> Loader::taps_for(Index source, Index target) {
  const double stride = static_cast<double>(source) / static_cast<double>(target);
  const double radius = std::max(stride, 1.0);
  std::vector<Taps> all(target);
  for (Index position = 0; position < target; ++position) {
    const double centre = (static_cast<double>(position) + 0.5) * stride - 0.5;
    Taps& taps = all[position];
    taps.first = std::max<Index>(static_cast<Index>(std::floor(centre - radius)) + 1, 0);
    float total = 0;
    for (Index i = taps.first; i < source && static_cast<double>(i) < centre + radius; ++i) {
      total += taps.weights.emplace_back(1 - std::abs(static_cast<double>(i) - centre) / radius);
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

Loader::Slice Loader::load(const Dataset& dataset, Index count,
                           const std::function<Index(Index)>& index_of) {
  ensure(count <= options_.most_samples && dataset.shape() == options_.source,
         "the loader has room for the slice");
  const Index source_size = options_.source.size();
  parallel_for(count, [&](Index n) {
    const Index index = index_of(n);
    const auto pixels = pixels_.as<std::uint8_t>().subspan(n * source_size, source_size);
    float* image = &images_.as<float>()[n * options_.target.size()];
    labels_[n] = dataset.label(index);
    dataset.read(index, pixels);
    if (options_.source == options_.target) {
      convert(pixels.data(), image);
    } else {
      resize(pixels.data(), image);
    }
  });
  return {images_.as<float>().data(), labels_.data()};
}

void Loader::convert(const std::uint8_t* pixels, float* image) const {
  const LoaderOptions options = options_;  // A copy, which the stores cannot alias.
  const Index channels = options.source.channels;
  const Index area = options.source.height * options.source.width;
  for (Index c = 0; c < channels; ++c) {
    for (Index i = 0; i < area; ++i) {
      image[c * area + i] =
          static_cast<float>(pixels[i * channels + c]) * options.scale + options.offset;
    }
  }
}

void Loader::resize(const std::uint8_t* pixels, float* image) const {
  const ImageShape source = options_.source;
  for (Index c = 0; c < source.channels; ++c) {
    for (const Taps& row : rows_) {
      for (const Taps& column : columns_) {
        float sum = 0;
        for (Index y = 0; y < std::ssize(row.weights); ++y) {
          for (Index x = 0; x < std::ssize(column.weights); ++x) {
            const Index pixel = (row.first + y) * source.width + column.first + x;
            sum += row.weights[y] * column.weights[x] *
                   static_cast<float>(pixels[pixel * source.channels + c]);
          }
        }
        *image++ = sum * options_.scale + options_.offset;
      }
    }
  }
}

}  // namespace trainerd
