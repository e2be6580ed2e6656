// WeightPanels packs the weights of a 1x1 convolution into panels (see tile_product.h), for the
// forward pass or for the input's gradient. It divides the result's blocks among *shares*, which
// threads can take, and each share into panels.
#pragma once

#include <vector>

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

class WeightPanels {
 public:
  WeightPanels(const Setup& setup, Direction direction, Index shares, WorkspaceLayout& workspace);

  Index shares() const { return std::ssize(panels_); }
  // This returns the blocks of the result that each of a share's panels gives.
  const std::vector<Range>& of_share(Index share) const { return panels_[share]; }

  void pack(const float* weights, std::byte* workspace) const;
  float* panel(Range blocks, std::byte* workspace) const {
    return floats_at(workspace, offset_) + blocks.begin * steps_ * simd_.lanes;
  }

 private:
  const float* padded_rows(const float* weights, Index filter_block, float* scratch) const;
  void pack_forward(const float* rows, Index filter_block, float* scratch,
                    std::byte* workspace) const;
  void pack_backward(const float* rows, Index filter_block, std::byte* workspace) const;

  const Simd& simd_;
  Direction direction_;
  Blocked input_;
  Blocked output_;
  Index steps_;
  Index offset_;
  std::vector<std::vector<Range>> panels_;
  ThreadScratch scratch_;
  Index stored_offset_ = 0;
};

}  // namespace trainerd::inline kernels::cpu
