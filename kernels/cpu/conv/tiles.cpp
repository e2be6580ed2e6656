#include "kernels/cpu/conv/tiles.h"

namespace trainerd::inline kernels::cpu {
namespace {

// A strip is transformed down its columns and then along its rows. In between it fits the L1 cache.
constexpr Index kStripColumns = 35;
using StripRow = std::array<float, kStripColumns * kMaxLanes>;
struct alignas(64) StripBuffer {
  std::array<float, kMaxTerms * kStripColumns * kMaxLanes> values;
};
constexpr Index kStripRowLength = std::tuple_size_v<StripRow>;

alignas(64) constexpr StripRow kPadding{};

}  // namespace

void Points::narrow(const Simd& simd, Index used_blocks, Index used_rows) const {
  for (Index point = 0; simd.values_per_float() > 1 && point < points; ++point) {
    for (Index block = 0; block < used_blocks; ++block)
      simd.narrow(at(point, block), lanes, used_rows, at(point, block), simd.pitch);
  }
}

void Points::pack_rows(const Simd& simd, Index used_blocks, Index used_rows) const {
  for (Index point = 0; simd.values_per_float() > 1 && point < points; ++point) {
    for (Index block = 0; block < used_blocks; ++block)
      simd.pack_rows(at(point, block), lanes, used_rows, 1, at(point, block), lanes);
  }
}

// A strip is some tiles side by side.
struct Tiles::Strip {
  Index n;
  Index tiles;
  Index top;
  Index left;
  Index width;
  Range inside;  // These columns, counted from `left`, lie inside the tensor.
};

Tiles::Strip Tiles::strip_at(Index tile, Index end, Index span) const {
  const Index row = tile / across_.tiles;
  const Index column = tile % across_.tiles;
  const Index tiles =
      std::min({end - tile, across_.tiles - column, (kStripColumns - span) / across_.step + 1});
  const Index left = across_.origin + column * across_.step;
  const Index width = (tiles - 1) * across_.step + span;
  return {
      row / down_.tiles,
      tiles,
      down_.origin + row % down_.tiles * down_.step,
      left,
      width,
      {std::clamp<Index>(-left, 0, width), std::clamp<Index>(tensor_.shape.w - left, 0, width)}};
}

// Prefetching looks ahead to a strip's next block, or after its last to the next strip's first.
Index Tiles::distance_after(const Strip& strip, Index block, Range blocks) const {
  if (block + 1 < blocks.end) return tensor_.plane_size();
  return strip.tiles * across_.step * tensor_.pitch - (blocks.size() - 1) * tensor_.plane_size();
}

void Tiles::to_points(const float* tensor, Range tiles, Range blocks, const Points& points) const {
  const Index lanes = tensor_.lanes;
  const Index lines = down_.transform.writes;
  StripBuffer buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  float* half_done = buffer.values.data();
  for (Index tile = tiles.begin; tile < tiles.end;) {
    const Strip strip = strip_at(tile, tiles.end, across_.transform.reads);
    for (Index line = 0; line < lines; ++line) {
      float* row = half_done + line * kStripRowLength;
      std::fill(row, row + strip.inside.begin * lanes, 0.0F);
      std::fill(row + strip.inside.end * lanes, row + strip.width * lanes, 0.0F);
    }
    Sweep columns{{},
                  terms_at(half_done + strip.inside.begin * lanes, kStripRowLength),
                  strip.inside.size(),
                  tensor_.pitch,
                  lanes};
    Sweep rows{terms_at<const float>(half_done, lanes),
               {},
               strip.tiles,
               across_.step * lanes,
               lanes,
               lines,
               kStripRowLength,
               across_.transform.writes * points.point_stride()};
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const float* plane = tensor + tensor_.plane_at(strip.n, block);
      for (Index i = 0, y = strip.top; i < down_.transform.reads; ++i, ++y) {
        columns.from[i] =
            y < 0 || y >= tensor_.shape.h
                ? kPadding.data()
                : plane + (y * tensor_.shape.w + strip.left + strip.inside.begin) * tensor_.pitch;
      }
      columns.next_from = distance_after(strip, block, blocks);
      down_.transform.run(columns);
      rows.to =
          terms_at(points.at(0, block - blocks.begin, tile - tiles.begin), points.point_stride());
      across_.transform.run(rows);
    }
    tile += strip.tiles;
  }
}

void Tiles::from_points(const Points& points, Range tiles, Range blocks, float* tensor,
                        const Epilogue* epilogue, const Operands& io) const {
  const Index lanes = tensor_.lanes;
  StripBuffer buffer;          // NOLINT(cppcoreguidelines-pro-type-member-init)
  alignas(64) StripRow spare;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  float* half_done = buffer.values.data();
  for (Index tile = tiles.begin; tile < tiles.end;) {
    const Strip strip = strip_at(tile, tiles.end, across_.transform.writes);
    Sweep rows{{},
               terms_at(half_done, lanes),
               strip.tiles,
               lanes,
               across_.step * lanes,
               down_.transform.reads,
               across_.transform.reads * points.point_stride(),
               kStripRowLength};
    Sweep columns{terms_at<const float>(half_done + strip.inside.begin * lanes, kStripRowLength),
                  {},
                  strip.inside.size(),
                  lanes,
                  tensor_.pitch};
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      rows.from = terms_at<const float>(points.at(0, block - blocks.begin, tile - tiles.begin),
                                        points.point_stride());
      across_.transform.run(rows);
      float* plane = tensor + tensor_.plane_at(strip.n, block);
      for (Index i = 0, y = strip.top; i < down_.transform.writes; ++i, ++y) {
        columns.to[i] =
            y < 0 || y >= tensor_.shape.h
                ? spare.data()
                : plane + (y * tensor_.shape.w + strip.left + strip.inside.begin) * tensor_.pitch;
      }
      columns.next_to = distance_after(strip, block, blocks);
      down_.transform.run(columns);
      const Index end = std::min(strip.top + down_.transform.writes, tensor_.shape.h);
      for (Index y = strip.top; epilogue != nullptr && y < end; ++y) {
        const Index first = y * tensor_.shape.w + strip.left;
        epilogue->apply(io, strip.n, block, {first, first + strip.inside.end});
      }
    }
    tile += strip.tiles;
  }
}

}  // namespace trainerd::inline kernels::cpu
