// This is the input of Form::folds_pixels. A 7x7 convolution of 3 channels with stride 2 becomes a
// 4x4 one of 12 channels with stride 1, for which cuDNN has its fastest engines.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

struct Fold {
  int side, channels, top, left;
};

// A folded pixel's channels are [row within the block][column within the block][channel].
template <class T>
__global__ void fold_blocks(Fold fold, Extent source, In<T> from, Extent target, Out<Pack<T>> to) {
  if (thread_index() >= to.size) return;
  const Extent::Place at = target.place_of(thread_index());
  int channel = at.pack * kLanes % fold.channels;
  int column = at.pack * kLanes / fold.channels % fold.side;
  int row = at.pack * kLanes / fold.channels / fold.side;
  Lanes values{};
  FOR_EACH_LANE {
    const int y = at.y * fold.side + row - fold.top;
    const int x = at.x * fold.side + column - fold.left;
    if (row < fold.side && y >= 0 && y < source.height && x >= 0 && x < source.width) {
      values[lane] = static_cast<float>(from[source.index_of({at.n, y, x, 0}) * kLanes + channel]);
    }
    if (++channel < fold.channels) continue;
    channel = 0;
    if (++column < fold.side) continue;
    column = 0;
    ++row;
  }
  store(values, to[thread_index()]);
}

}  // namespace

void fold_pixels(Queue queue, const Window& window, Nhwc from_layout, const void* from,
                 Nhwc to_layout, void* to) {
  const Fold fold{static_cast<int>(window.rows.stride), static_cast<int>(from_layout.shape.c),
                  static_cast<int>(window.rows.pad_before),
                  static_cast<int>(window.columns.pad_before)};
  with_type(queue.precision, [&](auto type) {
    launch(queue, fold_blocks<decltype(type)>, Grid::of(to_layout.packs()), fold,
           Extent(from_layout), {from, from_layout.packs() * kLanes}, Extent(to_layout),
           {to, to_layout.packs()});
  });
}

}  // namespace trainerd::inline kernels::cuda
