#include "models/task/linear_head.h"

#include <cmath>
#include <numeric>
#include <set>

#include "base/parallel.h"
#include "models/optim/lbfgs.h"

namespace trainerd::inline models {
namespace {

constexpr int kNoFold = -1;

// The rows are cut by their number alone, so that sums have the same order on any threads.
class RowChunks {
 public:
  explicit RowChunks(Index rows) : rows_(rows), length_(std::max<Index>(ceil_div(rows, 16), 128)) {}
  Index count() const { return ceil_div(rows_, length_); }
  Range operator[](Index chunk) const { return piece(chunk, length_, rows_); }

 private:
  Index rows_;
  Index length_;
};

// `parameters` holds the weights and then the biases.
void write_logits(MatrixView features, std::span<const float> parameters, float* logits) {
  const Index outputs = std::ssize(parameters) / (features.columns + 1);
  multiply_matrices(features, MatrixView{parameters.data(), outputs, features.columns}.transposed(),
                    logits);
  const std::span<const float> bias = parameters.last(outputs);
  for (Index n = 0; n < features.rows; ++n, logits += outputs) {
    for (Index c = 0; c < outputs; ++c) logits[c] += bias[c];
  }
}

// Standard features let one regularization suit them all, and make the problem better conditioned.
struct Standardizer {
  std::vector<double> means;
  std::vector<double> scales;

  explicit Standardizer(const LabeledFeatures& features)
      : means(features.width), scales(features.width) {
    const auto samples = static_cast<double>(features.size());
    const auto for_each_value = [&](const auto& visit) {
      for (Index n = 0; n < features.size(); ++n) {
        for (Index i = 0; i < features.width; ++i) visit(i, features.row(n)[i]);
      }
    };
    std::vector<double> variances(features.width);
    for_each_value([&](Index i, float value) { means[i] += value / samples; });
    for_each_value([&](Index i, float value) {
      variances[i] += (value - means[i]) * (value - means[i]) / samples;
    });
    // The floor keeps a feature that hardly varies, such as a dead ReLU, from being magnified.
    const double floor = 0.01 * std::accumulate(variances.begin(), variances.end(), 0.0) /
                             static_cast<double>(features.width) +
                         1e-12;
    for (Index i = 0; i < features.width; ++i) scales[i] = 1 / std::sqrt(variances[i] + floor);
  }

  LabeledFeatures apply(LabeledFeatures features) const {
    for (std::size_t at = 0; at < features.values.size(); ++at) {
      const std::size_t i = at % means.size();
      features.values[at] = static_cast<float>((features.values[at] - means[i]) * scales[i]);
    }
    return features;
  }

  // The result gives the same logits from the features as they were.
  LinearHead folded_into(std::span<const float> parameters, Index outputs) const {
    LinearHead head;
    for (Index c = 0; c < outputs; ++c) {
      double bias = parameters.last(outputs)[c];
      for (std::size_t i = 0; i < means.size(); ++i) {
        const double weight = parameters[c * means.size() + i] * scales[i];
        head.weight.push_back(static_cast<float>(weight));
        bias -= weight * means[i];
      }
      head.bias.push_back(static_cast<float>(bias));
    }
    return head;
  }
};

class HeadFitter {
 public:
  explicit HeadFitter(const HeadProblem& problem)
      : problem_(problem),
        outputs_(problem.task.width()),
        standardizer_(problem.features),
        features_(standardizer_.apply(problem.features)),
        chunks_(features_.size()),
        size_(outputs_ * (features_.width + 1)),
        logits_(features_.size() * outputs_),
        errors_(logits_.size()),
        partial_gradients_(chunks_.count() * size_) {}

  FittedHead run() && {
    FittedHead result{.head = {}, .regularization = kWithoutFolds, .held_out = {}};
    std::vector<float> parameters(size_);
    choose_regularization(result, parameters);
    fit(kNoFold, result.regularization, parameters);
    for (float& parameter : parameters) parameter *= static_cast<float>(result.logit_scale);
    result.head = standardizer_.folded_into(parameters, outputs_);
    return result;
  }

 private:
  static constexpr double kWithoutFolds = 0.1;

  // Each fit starts from the last one, with a weaker regularization, so it needs few iterations.
  void choose_regularization(FittedHead& result, std::vector<float>& best_parameters) {
    constexpr int kStrongestHalfDecade = 4;
    constexpr int kWeakestHalfDecade = -10;
    constexpr int kPatience = 3;
    std::set<int> folds(problem_.folds.begin(), problem_.folds.end());
    if (folds.size() < 2) return;
    const bool holds_out_all =
        HeadProblem::cost(features_.size(), features_.width, outputs_) <= kMaxCostForAllFolds;
    if (!holds_out_all) folds = {*folds.begin()};
    std::map<int, std::vector<float>> parameters;
    for (const int fold : folds) parameters[fold].resize(size_);
    LabeledLogits held_out{outputs_, logits_, features_.labels};
    double lowest = INFINITY;
    for (int power = kStrongestHalfDecade, misses = 0;
         power >= kWeakestHalfDecade && misses < kPatience; --power) {
      const double regularization = std::pow(10, power / 2.0);
      std::vector<Index> rows;
      for (auto& [fold, own] : parameters) {
        fit(fold, regularization, own);
        predict_fold(fold, own, held_out, rows);
      }
      const auto [loss, scale] = calibrate(held_out, rows);
      misses = loss < lowest ? 0 : misses + 1;
      if (misses > 0) continue;
      lowest = loss;
      result.regularization = regularization;
      result.logit_scale = scale;
      if (holds_out_all) result.held_out = held_out;
      best_parameters = parameters.begin()->second;
    }
    for (float& logit : result.held_out.logits) logit *= static_cast<float>(result.logit_scale);
  }

  bool is_classification() const { return problem_.task.info().is_classification(); }
  float weight_of(Index n) const {
    return problem_.class_weights.empty() ? 1 : problem_.class_weights[features_.labels[n]];
  }
  std::span<float> row_of(std::vector<float>& values, Index n) const {
    return std::span(values).subspan(n * outputs_, outputs_);
  }

  // This copies a fold's logits into `held_out`, and appends its rows to `rows`.
  void predict_fold(int fold, std::span<const float> parameters, LabeledLogits& held_out,
                    std::vector<Index>& rows) {
    write_logits(features_.matrix(), parameters, logits_.data());
    for (Index n = 0; n < features_.size(); ++n) {
      if (problem_.folds[n] != fold) continue;
      rows.push_back(n);
      std::ranges::copy(row_of(logits_, n), row_of(held_out.logits, n).begin());
    }
  }

  // A strong penalty often ranks the classes best, but its logits are too small. So each penalty
  // is judged at its best temperature. This returns the lowest loss and that scale of the logits.
  std::pair<double, double> calibrate(const LabeledLogits& held_out,
                                      std::span<const Index> rows) const {
    constexpr int kLowestQuarterOctave = -4;
    constexpr int kHighestQuarterOctave = 16;
    if (!is_classification()) return {loss_at(1, held_out, rows), 1};
    std::pair<double, double> best{INFINITY, 1};
    for (int power = kLowestQuarterOctave; power <= kHighestQuarterOctave; ++power) {
      const double scale = std::exp2(power / 4.0);
      best = std::min(best, {loss_at(static_cast<float>(scale), held_out, rows), scale});
    }
    return best;
  }

  double loss_at(float scale, const LabeledLogits& held_out, std::span<const Index> rows) const {
    // One sample's worth of label smoothing keeps a head that makes no mistake from total
    // certainty.
    const double smoothing = is_classification() ? 1 / static_cast<double>(rows.size()) : 0;
    std::vector<float> logits(outputs_);
    double total = 0;
    for (const Index n : rows) {
      std::ranges::transform(held_out.row(n), logits.begin(), [&](float x) { return scale * x; });
      double loss = problem_.task.loss(logits, held_out.labels[n], {});
      if (smoothing > 0) {
        const double mean =
            std::accumulate(logits.begin(), logits.end(), 0.0) / static_cast<double>(outputs_);
        loss += smoothing * (logits[held_out.labels[n]] - mean);
      }
      total += weight_of(n) * loss;
    }
    return total;
  }

  void fit(int held_out_fold, double regularization, std::vector<float>& parameters) {
    std::vector<float> weights(features_.size());
    for (Index n = 0; n < features_.size(); ++n)
      weights[n] = problem_.folds[n] == held_out_fold ? 0 : weight_of(n);
    const Index losses_in_a_sample = is_classification() ? 1 : outputs_;
    const double scale = static_cast<double>(losses_in_a_sample) /
                         std::accumulate(weights.begin(), weights.end(), 0.0);
    for (float& weight : weights) weight *= static_cast<float>(scale);
    minimize(
        [&](std::span<const float> point, std::span<float> gradient) {
          return objective(weights, regularization, point, gradient);
        },
        parameters);
  }

  double objective(std::span<const float> weights, double regularization,
                   std::span<const float> point, std::span<float> gradient) {
    std::vector<double> losses(chunks_.count());
    parallel_tasks(chunks_.count(),
                   [&](Index chunk) { losses[chunk] = differentiate(chunk, weights, point); });
    // With few images, free biases would give nearly every doubtful image to the largest class.
    const float bias_share = is_classification() ? 0.1F : 0;
    double squares = 0;
    for (Index i = 0; i < size_; ++i) {
      const float share = i < size_ - outputs_ ? 1 : bias_share;
      squares += share * point[i] * point[i];
      gradient[i] = static_cast<float>(regularization) * share * point[i];
    }
    for (Index chunk = 0; chunk < chunks_.count(); ++chunk) {
      for (Index i = 0; i < size_; ++i) gradient[i] += partial_gradients_[chunk * size_ + i];
    }
    return std::accumulate(losses.begin(), losses.end(), regularization * squares / 2);
  }

  // This returns a chunk's weighted loss, and writes its partial gradient.
  double differentiate(Index chunk, std::span<const float> weights, std::span<const float> point) {
    const Range rows = chunks_[chunk];
    const MatrixView features = features_.matrix().rows_in(rows);
    write_logits(features, point, row_of(logits_, rows.begin).data());
    const std::span<float> gradient = std::span(partial_gradients_).subspan(chunk * size_, size_);
    const std::span<float> bias_gradient = gradient.last(outputs_);
    std::ranges::fill(bias_gradient, 0.0F);
    double loss = 0;
    for (Index n = rows.begin; n < rows.end; ++n) {
      const std::span<float> errors = row_of(errors_, n);
      if (weights[n] > 0)
        loss += weights[n] * problem_.task.loss(row_of(logits_, n), features_.labels[n], errors);
      for (Index c = 0; c < outputs_; ++c) bias_gradient[c] += errors[c] *= weights[n];
    }
    const MatrixView errors{row_of(errors_, rows.begin).data(), rows.size(), outputs_};
    multiply_matrices(errors.transposed(), features, gradient.data());
    return loss;
  }

  const HeadProblem& problem_;
  Index outputs_;
  Standardizer standardizer_;
  LabeledFeatures features_;
  RowChunks chunks_;
  Index size_;  // This counts the weights and the biases.
  std::vector<float> logits_;
  std::vector<float> errors_;  // These are the gradients of the logits.
  std::vector<float> partial_gradients_;
};

}  // namespace

LabeledFeatures LabeledFeatures::subset(std::span<const Index> rows) const {
  LabeledFeatures some{width};
  some.values.reserve(rows.size() * width);
  for (const Index n : rows) {
    some.values.insert(some.values.end(), row(n).begin(), row(n).end());
    some.labels.push_back(labels[n]);
  }
  return some;
}

bool LinearHead::ends(const Model& model) {
  const Node& head = model.head();
  const auto* dense = std::get_if<Dense>(&head.op);
  return dense != nullptr && dense->bias && !dense->relu && head.inputs[0] != kImages &&
         head.output == model.logits() &&
         model.head_weight().size() == model.classes() * model.feature_count();
}

LinearHead LinearHead::read(const Model& model, std::span<const float> state) {
  const auto values = [&](std::size_t which) {
    const std::span<const float> own =
        part(state, model.tensors[model.head().parameters[which]].range());
    return std::vector(own.begin(), own.end());
  };
  return {values(0), values(1)};
}

void LinearHead::write(const Model& model, std::span<float> state) const {
  const std::vector<Index>& tensors = model.head().parameters;
  std::ranges::copy(weight, part(state, model.tensors[tensors[0]].range()).begin());
  std::ranges::copy(bias, part(state, model.tensors[tensors[1]].range()).begin());
}

LabeledLogits LinearHead::apply(const LabeledFeatures& features) const {
  std::vector<float> parameters = weight;
  parameters.insert(parameters.end(), bias.begin(), bias.end());
  LabeledLogits outputs{std::ssize(bias), std::vector<float>(features.size() * bias.size()),
                        features.labels};
  const RowChunks chunks(features.size());
  parallel_tasks(chunks.count(), [&](Index chunk) {
    write_logits(features.matrix().rows_in(chunks[chunk]), parameters,
                 &outputs.logits[chunks[chunk].begin * outputs.width]);
  });
  return outputs;
}

FittedHead fit_head(const HeadProblem& problem) { return HeadFitter(problem).run(); }

}  // namespace trainerd::inline models
