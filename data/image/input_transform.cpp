#include "data/image/input_transform.h"

#include "base/parallel.h"

namespace trainerd::inline data {

InputTransform::InputTransform(const Options& options)
    : options_(options),
      rows_(Resampling{0, static_cast<double>(options.source.height), options.source.height,
                       options.target.height}),
      columns_(Resampling{0, static_cast<double>(options.source.width), options.source.width,
                          options.target.width}),
      images_(options.max_samples * options.target.size() * kFloatBytes) {}

const float* InputTransform::apply(const std::uint8_t* pixels, Index count) {
  parallel_for(count, [&](Index n) {
    const std::uint8_t* own = pixels + n * options_.source.size();
    float* image = &images_.as<float>()[n * options_.target.size()];
    if (options_.source != options_.target) return resize(own, image);
    to_planes(options_.source, own, options_.scaling, image);
  });
  return images_.as<float>().data();
}

void InputTransform::resize(const std::uint8_t* pixels, float* image) const {
  const ImageShape source = options_.source;
  for (Index c = 0; c < source.channels; ++c) {
    for (Index row = 0; row < options_.target.height; ++row) {
      for (Index column = 0; column < options_.target.width; ++column) {
        float sum = 0;
        for (Index y = 0; y < rows_.count; ++y) {
          for (Index x = 0; x < columns_.count; ++x) {
            const Index pixel = (rows_.first[row] + y) * source.width + columns_.first[column] + x;
            sum += rows_.weights[row * rows_.count + y] *
                   columns_.weights[column * columns_.count + x] *
                   static_cast<float>(pixels[pixel * source.channels + c]);
          }
        }
        *image++ = sum * options_.scaling.of(c).scale + options_.scaling.of(c).offset;
      }
    }
  }
}

}  // namespace trainerd::inline data
