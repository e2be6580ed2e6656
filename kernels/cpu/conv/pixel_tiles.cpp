#include "kernels/cpu/conv/pixel_tiles.h"

namespace trainerd::inline kernels::cpu {

PixelTiles::PixelTiles(const Simd& simd, Shape tensor, const Window& window, Shape picked)
    : simd_(simd),
      tensor_(simd.blocked(tensor)),
      picked_(picked),
      row_step_(window.rows.stride * tensor.w * simd.pitch),
      pixel_step_(skips_pixels() ? window.columns.stride * simd.pitch : simd.pitch) {}

PixelTiles::Run PixelTiles::run_at(Index first, Range pixels) const {
  const Index sample = first / picked_.pixels();
  const Index pixel = first % picked_.pixels();
  const Index length = skips_pixels() ? picked_.w : picked_.pixels();
  const Index count = std::min(length - pixel % length, pixels.end - first);
  return {sample,
          {pixel, pixel + count},
          first - pixels.begin,
          tensor_.plane_at(sample, 0) + pixel / length * row_step_ + pixel % length * pixel_step_};
}

void PixelTiles::gather(const float* tensor, Range pixels, Range blocks, Tile tile) const {
  const Index pitch = simd_.pitch;
  for_each_run(pixels, [&](const Run& run) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      simd_.copy_vectors(tensor + run.offset + block * tensor_.plane_size(), pixel_step_,
                         run.pixels.size(), tile.block(block - blocks.begin) + run.place * pitch,
                         pitch);
    }
  });
  const Index spare = round_up(pixels.size(), simd_.tile_rows) - pixels.size();
  for (Index block = 0; spare > 0 && block < blocks.size(); ++block)
    std::fill_n(tile.block(block) + pixels.size() * pitch, spare * pitch, 0.0F);
}

std::optional<Tile> PixelTiles::view(const float* tensor, Range pixels, Range blocks) const {
  if (tensor_.is_bf16() || skips_pixels() || pixels.size() % simd_.tile_rows != 0) return {};
  const Run run = run_at(pixels.begin, pixels);
  if (run.pixels.size() < pixels.size()) return {};
  return Tile{const_cast<float*>(tensor) + run.offset + blocks.begin * tensor_.plane_size(),
              tensor_.plane_size()};
}

void PixelTiles::scatter(Tile tile, Range pixels, Range blocks, float* tensor) const {
  for_each_run(pixels, [&](const Run& run) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      simd_.narrow(tile.block(block - blocks.begin) + run.place * simd_.lanes, simd_.lanes,
                   run.pixels.size(), tensor + run.offset + block * tensor_.plane_size(),
                   pixel_step_);
    }
  });
}

Region PixelTiles::region(const float* tensor, Range pixels, Range blocks) const {
  if (tensor == nullptr || pixels.size() == 0 || skips_pixels()) return {};
  Run longest = run_at(pixels.begin, pixels);
  const Index second = pixels.begin + longest.pixels.size();
  if (2 * longest.pixels.size() < pixels.size()) longest = run_at(second, pixels);
  return {tensor + longest.offset + blocks.begin * tensor_.plane_size(),
          longest.pixels.size() * simd_.pitch, blocks.size(), tensor_.plane_size()};
}

}  // namespace trainerd::inline kernels::cpu
