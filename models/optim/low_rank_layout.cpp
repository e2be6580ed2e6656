#include "models/optim/low_rank_layout.h"

#include <algorithm>

#include "kernels/low_rank.h"
#include "kernels/update.h"

namespace trainerd::inline models {

LowRankLayout::LowRankLayout(const Model& model, Index given_rank)
    : rank(given_rank), sent_size(model.summed_size) {
  for (Index index = 0; rank > 0 && index < std::ssize(model.tensors); ++index) {
    const Parameter& tensor = model.tensors[index];
    const auto first = std::ranges::find_if(tensor.dims, [](Index dim) { return dim > 1; });
    if (!tensor.is_learned() || first == tensor.dims.end()) continue;
    const Index rows = *first;
    const Index columns = tensor.size() / rows;
    if (2 * rank * (rows + columns) > tensor.size()) continue;
    matrices.push_back({index, rows, columns, {q_size, q_size + rank * columns}});
    q_size += round_up(rank * columns, kParameterAlignment);
    sent_size += rank * (rows + columns) - tensor.size();
  }
}

void LowRankLayout::draw_q(std::span<float> q) const {
  for (const LowRankMatrix& matrix : matrices) {
    for (Index place = matrix.q.begin; place < matrix.q.end; ++place) q[place] = first_q(place);
  }
}

}  // namespace trainerd::inline models
