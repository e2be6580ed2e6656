#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// Each target position has a triangle or a cubic filter, which widens when shrinking. At equal
// lengths only one tap has any weight.
struct Taps {
  float centre, scale;
  int begin, end;
  bool is_cubic;

  __device__ Taps(int position, int source, int target)
      : Taps(position, source, target, 0, static_cast<float>(source), false) {}
  __device__ Taps(int position, int source, int target, float start, float extent, bool cubic)
      : is_cubic(cubic) {
    const float stride = extent / static_cast<float>(target);
    centre = start + (static_cast<float>(position) + 0.5F) * stride - 0.5F;
    // A letterbox's region reaches past the image, whose edge is then repeated.
    centre = fminf(fmaxf(centre, -0.5F), static_cast<float>(source) - 0.5F);
    scale = fmaxf(stride, 1);
    const float radius = is_cubic ? 2 * scale : scale;
    begin = std::max(static_cast<int>(floorf(centre - radius)) + 1, 0);
    end = std::min(static_cast<int>(ceilf(centre + radius)), source);
  }
  __device__ float weight(int i) const {
    const float x = fabsf(static_cast<float>(i) - centre) / scale;
    if (!is_cubic) return 1 - x;
    // This is Keys's cubic with a = -0.5, as in data/image/resampling.h.
    return x < 1 ? (1.5F * x - 2.5F) * x * x + 1 : -0.5F * (((x - 5) * x + 8) * x - 4);
  }
};

struct Source {
  int channels, height, width;
  PixelScaling scaling;
};

template <class T, bool Resizes>
__global__ void import_pixels(Source source, In<std::uint8_t> pixels, Extent target,
                              Out<Pack<T>> tensor) {
  if (thread_index() >= tensor.size) return;
  const Extent::Place at = target.place_of(thread_index());
  const int real_lanes = source.channels - at.pack * kLanes;
  Lanes sum{};
  float total_weight = 0;
  const auto add_pixel = [&](int y, int x, float weight) {
    const Index pixel = (Index{at.n} * source.height + y) * source.width + x;
    const Index first = pixel * source.channels + at.pack * kLanes;
    FOR_EACH_LANE {
      if (lane < real_lanes) sum[lane] += weight * static_cast<float>(pixels[first + lane]);
    }
    total_weight += weight;
  };
  if constexpr (Resizes) {
    const Taps rows(at.y, source.height, target.height);
    const Taps columns(at.x, source.width, target.width);
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int x = columns.begin; x < columns.end; ++x) {
        add_pixel(y, x, rows.weight(y) * columns.weight(x));
      }
    }
  } else {
    add_pixel(at.y, at.x, 1);
  }
  FOR_EACH_LANE {
    const PixelScaling::Line line = source.scaling.of(at.pack * kLanes + lane);
    if (lane < real_lanes) sum[lane] = sum[lane] / total_weight * line.scale + line.offset;
  }
  store(sum, tensor[thread_index()]);
}

// Each target pixel has a thread.
__global__ void crop_pixels(In<CropSource> sources, In<std::uint8_t> images, int height, int width,
                            Out<std::uint8_t> pixels) {
  const unsigned n = thread_index() / (height * width);
  if (n >= sources.size) return;
  const int pixel = static_cast<int>(thread_index() % (height * width));
  const CropSource source = sources[n];
  const CropBox& crop = source.crop;
  const int column = crop.mirror ? width - 1 - pixel % width : pixel % width;
  const Taps rows(pixel / width, source.height, height, crop.top, crop.height, crop.is_bicubic);
  const Taps columns(column, source.width, width, crop.left, crop.width, crop.is_bicubic);
  float sums[3] = {};
  float total_weight = 0;
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = columns.begin; x < columns.end; ++x) {
      const float weight = rows.weight(y) * columns.weight(x);
      const Index first = source.offset + 3 * (Index{y} * source.width + x);
      UNROLLED for (int c = 0; c < 3; ++c) sums[c] +=
          weight * static_cast<float>(images[first + c]);
      total_weight += weight;
    }
  }
  const Index first = 3 * (Index{source.place} * height * width + pixel);
  UNROLLED for (int c = 0; c < 3; ++c) {
    // A cubic overshoots at edges.
    const float value = fminf(fmaxf(sums[c] / total_weight, 0), 255);
    pixels[first + c] = static_cast<std::uint8_t>(lroundf(value));
  }
}

template <class T>
__global__ void shift(Extent source, In<Pack<T>> from, Extent target, Out<Pack<T>> to, int down,
                      int right) {
  if (thread_index() >= to.size) return;
  Extent::Place at = target.place_of(thread_index());
  at.y -= down;
  at.x -= right;
  const bool is_inside = at.y >= 0 && at.y < source.height && at.x >= 0 && at.x < source.width;
  to[thread_index()] = is_inside ? from[source.index_of(at)] : Pack<T>{};
}

}  // namespace

void import_images(Queue queue, const ImageImport& import, const std::uint8_t* pixels,
                   void* tensor) {
  const Nhwc target{import.target};
  const Source source{static_cast<int>(import.source.c), static_cast<int>(import.source.h),
                      static_cast<int>(import.source.w), import.scaling};
  with_type(queue.precision, [&](auto type) {
    using T = decltype(type);
    launch(queue, import.source == import.target ? import_pixels<T, false> : import_pixels<T, true>,
           Grid::of(target.packs()), source, {pixels, import.source.size()}, Extent(target),
           {tensor, target.packs()});
  });
}

void crop_and_resize(Queue queue, std::span<const CropSource> sources,
                     std::span<const std::uint8_t> images, Shape target, std::uint8_t* pixels) {
  launch(queue, crop_pixels, Grid::of(std::ssize(sources) * target.pixels()),
         {sources.data(), std::ssize(sources)}, {images.data(), std::ssize(images)},
         static_cast<int>(target.h), static_cast<int>(target.w), {pixels, target.size()});
}

void shift_images(Queue queue, Nhwc from_layout, const void* from, Nhwc to_layout, void* to,
                  Index down, Index right) {
  with_type(queue.precision, [&](auto type) {
    launch(queue, shift<decltype(type)>, Grid::of(to_layout.packs()), Extent(from_layout),
           {from, from_layout.packs()}, Extent(to_layout), {to, to_layout.packs()}, down, right);
  });
}

}  // namespace trainerd::inline kernels::cuda
