#include "daemon/train/step/power_sgd.h"

namespace trainerd::train {
namespace {

constexpr Index kMaxValuesSent = kMaxBucketBytes / kFloatBytes;

}  // namespace

// This walks the gradients from their end, as the backward pass does, and cuts them into groups.
class PowerSgd::Planner {
 public:
  Planner(const Model& model, const LowRankLayout& layout) : rank_(layout.rank) {
    // Each group costs a wait for the other workers, and only the last one cannot be overlapped.
    constexpr Index kGroups = 8;
    Index end = model.summed_size;
    for (auto matrix = layout.matrices.rbegin(); matrix != layout.matrices.rend(); ++matrix) {
      const Range range = model.tensors[matrix->tensor].range();
      add_whole({range.end, end});
      add_matrix(*matrix, range.begin);
      end = range.begin;
      if (end > 0 && kGroups * (p_size - p_begin_ + q_size - q_begin_) >= layout.sent_size)
        close_group(model, end);
    }
    add_whole({0, end});
    close_group(model, 0);
  }

  std::vector<Group> groups;
  std::vector<LowRankPiece> pieces;
  Index p_size = 0;
  Index q_size = 0;

 private:
  void add_whole(Range values) {
    constexpr Index kLength = 4096;
    for (Index i = 0; i * kLength < values.size(); ++i) {
      const Range some = piece(i, kLength, values.size());
      rows_.push_back({values.begin + some.begin, some.size(), 0, p_size + some.begin, 0});
    }
    p_size += values.size();
  }

  void add_matrix(const LowRankMatrix& matrix, Index offset) {
    LowRankPiece whole{offset, matrix.rows, matrix.columns, p_size, matrix.q.begin};
    matrices_.push_back(whole);
    const auto cut = [&](Index total, Index length, std::vector<LowRankPiece>& into) {
      for (Index i = 0; i * length < total; ++i)
        into.emplace_back(whole).part = piece(i, length, total);
    };
    cut(matrix.rows, LowRankPiece::kMostRows, rows_);
    cut(matrix.columns, LowRankPiece::kMostColumns, columns_);
    p_size += rank_ * matrix.rows;
    q_size += round_up(matrix.q.size(), kParameterAlignment);
  }

  void close_group(const Model& model, Index begin) {
    const auto append = [&](std::vector<LowRankPiece>& some) {
      const Index first = std::ssize(pieces);
      pieces.insert(pieces.end(), some.begin(), some.end());
      some.clear();
      return Range{first, std::ssize(pieces)};
    };
    const Index end = groups.empty() ? model.summed_size : groups.back().gradients.begin;
    const Index first_q = matrices_.empty() ? 0 : matrices_.back().q;
    p_size = round_up(p_size, kParameterAlignment);
    groups.push_back({{begin, end},
                      {p_begin_, p_size},
                      {first_q, first_q + q_size - q_begin_},
                      append(rows_),
                      append(matrices_),
                      append(columns_)});
    p_begin_ = p_size;
    q_begin_ = q_size;
  }

  Index rank_;
  // The rest describes the group that is still open.
  Index p_begin_ = 0;
  Index q_begin_ = 0;
  std::vector<LowRankPiece> rows_;
  std::vector<LowRankPiece> matrices_;
  std::vector<LowRankPiece> columns_;
};

Index PowerSgd::memory_bytes(const Model& model, Index rank) {
  if (rank == 0) return 0;
  const Planner plan(model, LowRankLayout(model, rank));
  return (model.learned_size + plan.p_size + 2 * plan.q_size) * kFloatBytes +
         std::ssize(plan.pieces) * Index{sizeof(LowRankPiece)};
}

PowerSgd::PowerSgd(const Model& model, const Optimizer& optimizer, const Backend& backend,
                   std::span<float> state, std::span<float> gradients, bool travels_as_bf16)
    : PowerSgd(model, backend, Planner(model, optimizer.low_rank()), travels_as_bf16) {
  memory_ = {.rank = optimizer.low_rank().rank,
             .gradients = gradients,
             .residuals = residuals_.as<float>(),
             .p = p_.as<float>(),
             .q = part(state, optimizer.q_range()),
             .own_q = own_q_.as<float>(),
             .summed_q = summed_q_.as<float>(),
             .loss_scale = loss_scale_.as<float>().data()};
}

PowerSgd::PowerSgd(const Model& model, const Backend& backend, const Planner& plan,
                   bool travels_as_bf16)
    : backend_(backend),
      travels_as_bf16_(travels_as_bf16),
      groups_(plan.groups),
      pieces_(backend.allocate(std::ssize(plan.pieces) * Index{sizeof(LowRankPiece)})),
      residuals_(backend.allocate(model.learned_size * kFloatBytes)),
      p_(backend.allocate(plan.p_size * kFloatBytes)),
      own_q_(backend.allocate(plan.q_size * kFloatBytes)),
      summed_q_(backend.allocate(plan.q_size * kFloatBytes)),
      loss_scale_(backend.allocate(kFloatBytes)) {
  backend.copy(plan.pieces, pieces_.as<LowRankPiece>());
  backend.finish();
}

std::vector<Bucket> PowerSgd::buckets() const {
  std::vector<Bucket> buckets;
  buckets.reserve(groups_.size());
  for (const Group& group : groups_) buckets.push_back({group.gradients});
  return buckets;
}

void PowerSgd::set_loss_scale(float scale) {
  if (std::exchange(host_loss_scale_, scale) == scale) return;
  backend_.copy(std::span(&scale, 1), loss_scale_.as<float>());
  backend_.finish();
}

void PowerSgd::start(std::size_t bucket, Reducer& reducer) {
  run(LowRankPass::project, groups_[bucket].row_pieces);
  if (bucket > 0) start_q(groups_[bucket - 1], reducer);
  all_reduce(part(memory_.p, groups_[bucket].p), reducer);
}

void PowerSgd::finish(Reducer& reducer) { start_q(groups_.back(), reducer); }

void PowerSgd::start_q(const Group& group, Reducer& reducer) const {
  reducer.join();
  run(LowRankPass::orthonormalize, group.matrix_pieces);
  run(LowRankPass::project_back, group.column_pieces);
  all_reduce(part(memory_.summed_q, group.q), reducer);
}

void PowerSgd::commit() {
  sum_.reset();
  for (const Group& group : groups_) {
    run(LowRankPass::expand, group.row_pieces);
    run(LowRankPass::keep_q, group.column_pieces);
  }
}

void PowerSgd::run(LowRankPass pass, Range pieces) const {
  backend_.run_low_rank(pass, part(pieces_.as<LowRankPiece>(), pieces), memory_);
}

void PowerSgd::all_reduce(std::span<float> values, Reducer& reducer) const {
  for (Index i = 0; i * kMaxValuesSent < std::ssize(values); ++i)
    reducer.start({part(values, piece(i, kMaxValuesSent, std::ssize(values))), travels_as_bf16_});
}

void PowerSgd::sum_residuals(Exchange& exchange) {
  const Index size = std::ssize(memory_.residuals);
  const auto sum = std::make_shared<std::vector<float>>(exchange.is_chief() ? size : 0);
  std::vector<float> scratch(exchange.is_chief() ? 0 : std::min(size, kMaxValuesSent));
  for (Index i = 0; i * kMaxValuesSent < size; ++i) {
    const Range range = piece(i, kMaxValuesSent, size);
    const std::span<float> values =
        exchange.is_chief() ? part(std::span(*sum), range) : std::span(scratch).first(range.size());
    backend_.copy(part(memory_.residuals, range), values);
    backend_.finish();
    exchange.run(AllReduce{values});
  }
  sum_ = exchange.is_chief() ? sum : nullptr;
}

HostResiduals PowerSgd::residuals() const {
  if (sum_) return sum_;
  const auto own = std::make_shared<std::vector<float>>(memory_.residuals.size());
  backend_.copy(memory_.residuals, std::span(*own));
  backend_.finish();
  return own;
}

void PowerSgd::load_residuals(std::span<const float> values) {
  sum_.reset();
  backend_.clear(residuals_.as<std::byte>());
  backend_.copy(values, memory_.residuals);
  backend_.finish();
}

}  // namespace trainerd::train
