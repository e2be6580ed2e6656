#include "models/stages.h"

#include <numeric>
#include <utility>

namespace trainerd {
namespace {

constexpr Index kPieceLength = 1 << 15;

void cut(Range range, std::vector<Blend>& pieces) {
  for (Index at = range.begin; at < range.end; at += kPieceLength) {
    pieces.push_back({{at, std::min(at + kPieceLength, range.end)}});
  }
}

Index most_pieces(const Model& model) {
  return model.size / kPieceLength + std::ssize(model.tensors) + 1;
}

bool decays(const Tensor& tensor) { return tensor.role == Tensor::Role::weight; }

}  // namespace

UpdateStages::UpdateStages(const Model& model, const Optimizer& optimizer, const Backend& backend,
                           std::span<float> state, std::span<float> sum)
    : model_(model),
      optimizer_(optimizer),
      options_(optimizer.options()),
      backend_(backend),
      state_(state),
      sum_(sum),
      remote_pieces_(backend.allocate(most_pieces(model) * Index{sizeof(Blend)})),
      remote_sums_(backend.allocate(most_pieces(model) * Index{sizeof(double)})) {
  for (Index index = 0; index < std::ssize(model.tensors); ++index) {
    if (model.tensors[index].is_learned()) cut(model.tensors[index].range(), pieces_);
    owners_.resize(pieces_.size(), index);
  }
  cut({0, model.summed_size}, averaged_);
}

Commit UpdateStages::before(Commit commit) {
  if (options_.clip_norm > 0) limit_norm(commit);
  if (options_.decouples_decay) decay_weights(commit);
  if (options_.trust > 0) apply_trust(commit);
  if (options_.clip_value > 0) clamp_gradients(commit);
  return commit;
}

void UpdateStages::after(Index step) {
  if (options_.average_decay == 0) return;
  // Early on the memory is short, or the average would keep the random start.
  const auto count = static_cast<double>(step + 1);
  const double decay = std::min(options_.average_decay, count / (count + 9));
  for (Blend& piece : averaged_) {
    piece.own = static_cast<float>(decay);
    piece.other = static_cast<float>(1 - decay);
  }
  backend_.blend(upload(averaged_), state_, optimizer_.result_in(state_));
}

// As tf_cnn_benchmarks does it, with the L2 term inside the limit.
void UpdateStages::clamp_gradients(Commit& commit) {
  const double factor = std::exchange(commit.gradient_factor, 1);
  const double decay = std::exchange(commit.update.weight_decay, 0);
  blend(
      [&](const Tensor& tensor) {
        return Factors{factor, decays(tensor) ? decay : 0};
      },
      state_, sum_, static_cast<float>(options_.clip_value));
}

// As PyTorch's clip_grad_norm_.
void UpdateStages::limit_norm(Commit& commit) {
  const std::vector<double> squares = squares_of(sum_);
  const double norm =
      commit.gradient_factor * std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  const double factor = options_.clip_norm / (norm + 1e-6);
  if (factor < 1) blend([&](const Tensor&) { return Factors{factor}; }, state_, sum_);
}

// Biases and batch norms get neither the ratio nor the decay.
void UpdateStages::apply_trust(Commit& commit) {
  const double factor = std::exchange(commit.gradient_factor, 1);
  const double decay = std::exchange(commit.update.weight_decay, 0);
  const std::vector<double> weights = squares_of(state_);
  const std::vector<double> gradients = squares_of(sum_);
  const auto factors_of = [&](const Tensor& tensor) {
    if (tensor.dims.size() == 1) return Factors{factor};
    const Index index = &tensor - model_.tensors.data();
    const double weight = std::sqrt(weights[index]);
    const double gradient = factor * std::sqrt(gradients[index]);
    const double ratio =
        weight > 0 && gradient > 0 ? options_.trust * weight / (gradient + decay * weight) : 1;
    return Factors{ratio * factor, ratio * decay};
  };
  blend(factors_of, state_, sum_);
}

void UpdateStages::decay_weights(Commit& commit) {
  commit.update.weight_decay = 0;
  const double kept = 1 - commit.scheduled_rate * options_.weight_decay;
  blend([&](const Tensor& tensor) { return Factors{decays(tensor) ? kept : 1}; }, sum_, state_);
}

std::vector<double> UpdateStages::squares_of(std::span<const float> values) {
  const std::span<double> remote = remote_sums_.as<double>().first(pieces_.size());
  std::vector<double> sums(pieces_.size());
  backend_.sum_piece_squares(upload(pieces_), values, remote);
  backend_.copy(remote, std::span(sums));
  backend_.finish();
  std::vector<double> squares(model_.tensors.size());
  for (std::size_t i = 0; i < sums.size(); ++i) squares[owners_[i]] += sums[i];
  return squares;
}

void UpdateStages::blend(const std::function<Factors(const Tensor&)>& factors_of,
                         std::span<const float> source, std::span<float> target, float limit) {
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    const Factors factors = factors_of(model_.tensors[owners_[i]]);
    pieces_[i] = {pieces_[i].range, static_cast<float>(factors.own),
                  static_cast<float>(factors.other), limit};
  }
  backend_.blend(upload(pieces_), source, target);
}

std::span<const Blend> UpdateStages::upload(const std::vector<Blend>& pieces) {
  const std::span<Blend> remote = remote_pieces_.as<Blend>().first(pieces.size());
  backend_.copy(pieces, remote);
  backend_.finish();
  return remote;
}

}  // namespace trainerd
