#include "kernels/cpu/conv/weight_panels.h"

namespace trainerd::inline kernels::cpu {

WeightPanels::WeightPanels(const Setup& setup, Direction direction, Index shares,
                           WorkspaceLayout& workspace)
    : simd_(setup.simd), direction_(direction), input_(setup.input()), output_(setup.output()) {
  const bool is_forward = direction == Direction::forward;
  const Index blocks = (is_forward ? output_ : input_).blocks();
  // The forward pass transposes whole squares.
  steps_ = round_up((is_forward ? input_ : output_).blocks() * simd_.pitch, simd_.lanes);
  offset_ = workspace.add(blocks * steps_ * simd_.lanes * kFloatBytes);
  const EvenSplit split(blocks, shares);
  for (Index share = 0; share < split.count(); ++share) {
    const Range own = split[share];
    const EvenSplit parts(own.size(), ceil_div(own.size(), kPanelBlocks));
    std::vector<Range>& panels = panels_.emplace_back();
    for (Index i = 0; i < parts.count(); ++i)
      panels.push_back({own.begin + parts[i].begin, own.begin + parts[i].end});
  }
  WorkspaceLayout each;
  each.add(simd_.lanes * input_.padded_channels() * kFloatBytes);
  stored_offset_ = each.add(is_forward ? simd_.lanes * (steps_ + simd_.lanes) * kFloatBytes : 0);
  scratch_ = {setup.options.threads, output_.blocks(), each, workspace};
}

void WeightPanels::pack(const float* weights, std::byte* workspace) const {
  scratch_.for_each_item_in_order(workspace, [&](Index block, std::byte* own) {
    const float* rows = padded_rows(weights, block, floats_at(own));
    if (direction_ == Direction::forward) {
      pack_forward(rows, block, floats_at(own, stored_offset_), workspace);
    } else {
      pack_backward(rows, block, workspace);
    }
  });
}

// This returns a whole block of filters, with whole blocks of channels.
const float* WeightPanels::padded_rows(const float* weights, Index filter_block,
                                       float* scratch) const {
  const Range filters = output_.channels_of(filter_block);
  const Index channels = input_.shape.c;
  const Index row = input_.padded_channels();
  if (filters.size() == simd_.lanes && channels == row) return weights + filters.begin * row;
  std::fill_n(scratch, simd_.lanes * row, 0.0F);
  for (Index i = 0; i < filters.size(); ++i)
    std::copy_n(weights + (filters.begin + i) * channels, channels, scratch + i * row);
  return scratch;
}

void WeightPanels::pack_forward(const float* rows, Index filter_block, float* scratch,
                                std::byte* workspace) const {
  const Index lanes = simd_.lanes;
  const Index row = steps_ + lanes;
  for (Index i = 0; i < lanes; ++i)
    simd_.narrow(rows + i * input_.padded_channels(), lanes, input_.blocks(), scratch + i * row,
                 simd_.pitch);
  for (const std::vector<Range>& share : panels_) {
    for (const Range blocks : share) {
      if (filter_block < blocks.begin || filter_block >= blocks.end) continue;
      const Index width = blocks.size() * lanes;
      float* to = panel(blocks, workspace) + (filter_block - blocks.begin) * lanes;
      for (Index step = 0; step < steps_; step += lanes)
        simd_.transpose(scratch + step, row, to + step * width, width);
    }
  }
}

void WeightPanels::pack_backward(const float* rows, Index filter_block,
                                 std::byte* workspace) const {
  const Index lanes = simd_.lanes;
  for (const std::vector<Range>& share : panels_) {
    for (const Range blocks : share) {
      const Index width = blocks.size() * lanes;
      simd_.pack_rows(rows + blocks.begin * lanes, input_.padded_channels(), lanes, blocks.size(),
                      panel(blocks, workspace) + filter_block * simd_.pitch * width, width);
    }
  }
}

}  // namespace trainerd::inline kernels::cpu
