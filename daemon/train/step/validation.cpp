// This file has the validation loop, which the CPU and the GPU share.

#include "daemon/train/step/worker.h"

namespace trainerd::train {
namespace {

// Accuracy is a sum over the samples, so each worker needs to send only its counts.
class AccuracyTally {
 public:
  explicit AccuracyTally(Index classes) : counts_(2 * classes) {}

  void add(std::span<const Target> targets, std::span<const float> losses,
           std::span<const std::int32_t> label_ranks) {
    own_ += Score::of(targets, losses, label_ranks);
    for (std::size_t n = 0; n < targets.size(); ++n) {
      if (targets[n].total() == 0) continue;  // The sample could not be read.
      ++counts_[2 * targets[n].label];
      if (label_ranks[n] == 0) ++counts_[2 * targets[n].label + 1];
    }
  }

  Evaluation add_up(Exchange& exchange) {
    Score all;
    for (const Score& score : all_gather(exchange, own_)) all += score;
    exchange.run(AllReduce{std::span(counts_)});
    return all.samples > 0 ? accuracy_of(all, counts_) : Evaluation();
  }

 private:
  Score own_;
  std::vector<std::int64_t> counts_;  // Each class has its samples, and then its hits.
};

// Other metrics, such as mAP, need all the logits together. Each worker fills the rows of its own
// samples and leaves the others zero, so their sum is exact.
class LogitTable {
 public:
  LogitTable(const Dataset& split, Index width)
      : split_(split), width_(width), rows_(split.size() * (width + 1)) {}

  void add(Range slice, std::span<const Target> targets, std::span<const float> logits) {
    for (Index n = 0; n < slice.size(); ++n) {
      if (targets[n].total() == 0) continue;
      const std::span<float> own = row(slice.begin + n);
      std::ranges::copy(logits.subspan(n * width_, width_), own.begin());
      own.back() = 1;
    }
  }

  report::ScoredSamples gather(Exchange& exchange) {
    constexpr Index kPiece = Index{1} << 24;
    for (Index i = 0; i * kPiece < std::ssize(rows_); ++i)
      exchange.run(AllReduce{part(std::span(rows_), piece(i, kPiece, std::ssize(rows_)))});
    report::ScoredSamples scored{{width_}};
    for (Index sample = 0; sample < split_.size(); ++sample) {
      if (row(sample).back() == 0) continue;
      scored.outputs.add(row(sample).first(width_), split_.label(sample));
      scored.samples.push_back(sample);
    }
    return scored;
  }

 private:
  // A row ends in a 1 if its sample could be read.
  std::span<float> row(Index sample) {
    return std::span(rows_).subspan(sample * (width_ + 1), width_ + 1);
  }

  const Dataset& split_;
  Index width_;
  std::vector<float> rows_;
};

}  // namespace

Evaluation Worker::validate() {
  const Dataset& split = *workload_.data.validation;
  const std::vector<Range> slices = own_slices(split.size());
  AccuracyTally accuracy(config_.classes);
  std::optional<LogitTable> logits;
  if (!task_->info().is_classification() || config_.input.data.fold > 0)
    logits.emplace(split, config_.classes);
  exchange_.activity.set("validating");
  input_.begin_validation();
  for (std::size_t i = 0; i < slices.size(); ++i) {
    exchange_.check();
    Program& program = program_for(Mode::inference, slices[i]);
    const auto [targets, losses, label_ranks] = run_validation_slice(slices, i, [&] {
      load_slice(program, 0);
      forward(program, {}, 0);
    });
    logits ? logits->add(slices[i], targets, program.logits())
           : accuracy.add(targets, losses, label_ranks);
  }
  exchange_.activity.set("adding up a validation");
  share_input_errors(std::exchange(input_errors_, {}));
  if (logits) return validate_with(logits->gather(exchange_));
  Evaluation result = accuracy.add_up(exchange_);
  return result.samples > 0 ? result : validate_with({});
}

Evaluation Worker::validate_with(report::ScoredSamples scored) {
  if (scored.samples.empty())
    throw InputFailure(ExitStatus::bad_input, "no validation image can be read");
  last_validation = std::move(scored);
  return task_->evaluate(last_validation.outputs);
}

}  // namespace trainerd::train
