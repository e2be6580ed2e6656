#include "models/optim/stages.h"

#include <numeric>
#include <utility>

namespace trainerd::inline models {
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

}  // namespace

UpdateStages::UpdateStages(const Model& model, const Optimizer& optimizer, const Backend& backend,
                           std::span<float> state, std::span<float> sum)
    : model_(model),
      optimizer_(optimizer),
      options_(optimizer.options()),
      backend_(backend),
      state_(state),
      sum_(sum),
      device_pieces_(backend.allocate(most_pieces(model) * Index{sizeof(Blend)})),
      device_sums_(backend.allocate(most_pieces(model) * Index{sizeof(double)})) {
  for (Index index = 0; index < std::ssize(model.tensors); ++index) {
    if (model.tensors[index].is_learned()) cut(model.tensors[index].range(), pieces_);
    owners_.resize(pieces_.size(), index);
  }
  cut({0, model.summed_size}, averaged_);
}

Commit UpdateStages::before(Commit commit) {
  if (options_.clip_norm > 0) clip_grad_norm(commit);
  if (options_.decouples_decay) decay_weights(commit);
  if (options_.trust > 0) apply_lars(commit);
  if (options_.clip_value > 0) clip_grad_value(commit);
  return commit;
}

void UpdateStages::after(Index step) {
  if (options_.average_decay == 0) return;
  // The decay ramps up, because the average would otherwise remember the random initial weights.
  const auto count = static_cast<double>(step + 1);
  const double decay = std::min(options_.average_decay, count / (count + 9));
  for (Blend& piece : averaged_) {
    piece.own = static_cast<float>(decay);
    piece.other = static_cast<float>(1 - decay);
  }
  backend_.blend(upload(averaged_), state_, optimizer_.result_in(state_));
}

// As in tf_cnn_benchmarks, the gradient is clipped after weight decay is added to it.
void UpdateStages::clip_grad_value(Commit& commit) {
  const double factor = std::exchange(commit.gradient_factor, 1);
  const double decay = std::exchange(commit.update.weight_decay, 0);
  const auto scales_of = [&](const Parameter& t) {
    return Scales{factor, options_.decays(t) ? decay : 0};
  };
  blend(scales_of, state_, sum_, static_cast<float>(options_.clip_value));
}

// This matches PyTorch's clip_grad_norm_.
void UpdateStages::clip_grad_norm(Commit& commit) {
  const std::vector<double> squares = squares_of(sum_);
  const double norm =
      commit.gradient_factor * std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  const double factor = options_.clip_norm / (norm + 1e-6);
  if (factor < 1) blend([&](const Parameter&) { return Scales{factor}; }, state_, sum_);
}

// Biases, norms, tokens and positions get neither LARS's trust ratio nor weight decay.
void UpdateStages::apply_lars(Commit& commit) {
  const double factor = std::exchange(commit.gradient_factor, 1);
  const double decay = std::exchange(commit.update.weight_decay, 0);
  const std::vector<double> weights = squares_of(state_);
  const std::vector<double> gradients = squares_of(sum_);
  const auto scales_of = [&](const Parameter& tensor) {
    if (tensor.dims.size() == 1 || !options_.decays(tensor)) return Scales{factor};
    const Index index = &tensor - model_.tensors.data();
    const double weight = std::sqrt(weights[index]);
    const double gradient = factor * std::sqrt(gradients[index]);
    const double ratio =
        weight > 0 && gradient > 0 ? options_.trust * weight / (gradient + decay * weight) : 1;
    return Scales{ratio * factor, ratio * decay};
  };
  blend(scales_of, state_, sum_);
}

void UpdateStages::decay_weights(Commit& commit) {
  commit.update.weight_decay = 0;
  const auto scales_of = [&](const Parameter& tensor) {
    const double rate =
        commit.scheduled_rate * optimizer_.rate_scale_of(&tensor - model_.tensors.data());
    return Scales{options_.decays(tensor) ? 1 - rate * options_.weight_decay : 1};
  };
  blend(scales_of, sum_, state_);
}

std::vector<double> UpdateStages::squares_of(std::span<const float> values) {
  const std::span<double> on_device = device_sums_.as<double>().first(pieces_.size());
  std::vector<double> sums(pieces_.size());
  backend_.sum_piece_squares(upload(pieces_), values, on_device);
  backend_.copy(on_device, std::span(sums));
  backend_.finish();
  std::vector<double> squares(model_.tensors.size());
  for (std::size_t i = 0; i < sums.size(); ++i) squares[owners_[i]] += sums[i];
  return squares;
}

void UpdateStages::blend(const std::function<Scales(const Parameter&)>& scales_of,
                         std::span<const float> source, std::span<float> target, float limit) {
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    const Scales scales = scales_of(model_.tensors[owners_[i]]);
    pieces_[i] = {pieces_[i].range, static_cast<float>(scales.own),
                  static_cast<float>(scales.other), limit};
  }
  backend_.blend(upload(pieces_), source, target);
}

std::span<const Blend> UpdateStages::upload(const std::vector<Blend>& pieces) {
  const std::span<Blend> on_device = device_pieces_.as<Blend>().first(pieces.size());
  backend_.copy(pieces, on_device);
  backend_.finish();
  return on_device;
}

}  // namespace trainerd::inline models
