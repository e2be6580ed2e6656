#include "daemon/train/head_stage.h"

#include <numeric>

#include "base/console.h"
#include "base/log.h"
#include "daemon/report/fold_summary.h"
#include "daemon/train/run_features.h"
#include "data/discovery/splits.h"

namespace trainerd::train {
namespace {

class HeadStage {
 public:
  HeadStage(const Workload& workload, Worker& worker, const FolderClaim& claim, Exchange& exchange)
      : workload_(workload),
        config_(workload.config),
        data_(workload.data),
        worker_(worker),
        folder_(claim.folder()),
        exchange_(exchange) {}

  HeadResult run() && {
    const Stopwatch stopwatch;
    RunFeatures features =
        RunFeatures::extract(workload_, workload_.model.features(), worker_, folder_, exchange_);
    training_ = std::move(features.training);
    const double backbone_seconds = stopwatch.seconds();
    FittedHead fitted;
    HeadResult result;
    exchange_.activity.set("fitting the head");
    with_shared_errors(exchange_, [&] {
      if (!exchange_.is_chief()) return;
      if (training_.samples.empty()) throw BadInput("no training image can be read");
      fitted = fit_to(all_rows());
      log_info(fmt::format(
          "fitted the head in {:.1f} s. Held-out training images chose the L2 penalty {:.2g}",
          stopwatch.seconds() - backbone_seconds, fitted.regularization));
      result.validation = {fitted.head.apply(features.validation.features),
                           features.validation.samples};
      // A validation chooses other thresholds, if there is one.
      if (fitted.held_out.size() > 0)
        worker_.thresholds = worker_.task().evaluate(fitted.held_out).thresholds;
      if (config_.input.data.folds > 0 && config_.input.data.fold == 0) cross_validate();
    });
    give_to_workers(fitted.head);
    const auto images =
        static_cast<double>(training_.samples.size() + features.validation.samples.size());
    const report::HeadFit fit{fitted.regularization, fitted.logit_scale, stopwatch.seconds(),
                              images / backbone_seconds};
    return {broadcast_from_chief(exchange_, fit),
            broadcast_scored(exchange_, 0, result.validation)};
  }

 private:
  std::vector<Index> all_rows() const {
    std::vector<Index> rows(training_.samples.size());
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }

  std::vector<Index> samples_in(std::span<const Index> rows) const {
    std::vector<Index> samples;
    for (const Index row : rows) samples.push_back(training_.samples[row]);
    return samples;
  }

  FittedHead fit_to(const std::vector<Index>& rows) const {
    return fit_head({worker_.task(), training_.features.subset(rows),
                     assign_folds(data_, samples_in(rows), kHeadFolds),
                     config_.input.class_weights(data_)});
  }

  // Each fold chooses its own regularization, so no image has a say in the head that scores it.
  void cross_validate() const {
    const Task& task = worker_.task();
    const int count = config_.input.data.folds;
    // These are the folds that --fold would give, whichever images are unreadable.
    const std::vector<int> folds =
        assign_folds(data_, evenly_spaced_samples(*data_.training, data_.training->size()), count);
    report::FoldSummary summary;
    std::string table = report::out_of_fold_header(task);
    for (int fold = 0; fold < count; ++fold) {
      std::vector<Index> kept;
      std::vector<Index> held_out;
      for (const Index row : all_rows())
        (folds[training_.samples[row]] == fold ? held_out : kept).push_back(row);
      if (kept.empty() || held_out.empty())
        throw BadInput("a fold has no image that can be read. Use fewer --folds");
      const report::ScoredSamples scored{
          fit_to(kept).head.apply(training_.features.subset(held_out)), samples_in(held_out)};
      summary.add(task.evaluate(scored.outputs).metrics_and_loss());
      table += report::out_of_fold_rows(task, data_, *data_.training, scored, fold + 1);
    }
    print_now(summary.text());
    if (folder_ == nullptr) return;
    folder_->publish_text(folder_->out_of_fold(), table);
    folder_->publish_text(folder_->fold_summary(), summary.json());
  }

  void give_to_workers(const LinearHead& chiefs) {
    const LinearHead head{broadcast_vector(exchange_, 0, chiefs.weight),
                          broadcast_vector(exchange_, 0, chiefs.bias)};
    worker_.thresholds = broadcast_vector(exchange_, 0, worker_.thresholds);
    worker_.load([&](std::span<float> state) {
      head.write(workload_.model, state);
      worker_.optimizer().reset_slots(state);
    });
  }

  const Workload& workload_;
  const config::RunConfig& config_;
  const Data& data_;
  Worker& worker_;
  const store::TrainFolder* folder_;  // Only the chief of a run with a --train_dir has one.
  Exchange& exchange_;
  SplitFeatures training_;
};

}  // namespace

std::string why_head_is_too_large(const Workload& workload) {
  constexpr double kMaxCost = 1e11;
  const Data& data = workload.data;
  const Index width = workload.model.feature_count();
  const Index images = data.training->size() + (data.validation ? data.validation->size() : 0);
  if (const Index bytes = RunFeatures::bytes_of(workload, workload.model.features());
      bytes > workload.config.feature_cache_bytes) {
    return fmt::format("the features of {} would take {}, and --feature_cache_gb allows {}",
                       count_of(images, "image"), format_bytes(bytes),
                       format_bytes(workload.config.feature_cache_bytes));
  }
  if (HeadProblem::cost(data.training->size(), width, data.classes.size()) <= kMaxCost) return "";
  return fmt::format(
      "{} images times {} features times {} outputs is above the limit of {:g} for fitting a head",
      data.training->size(), width, data.classes.size(), kMaxCost);
}

HeadResult fit_workers_head(const Workload& workload, Worker& worker, const FolderClaim& claim,
                            Exchange& exchange) {
  return HeadStage(workload, worker, claim, exchange).run();
}

report::ScoredSamples broadcast_scored(Exchange& exchange, int root,
                                       const report::ScoredSamples& scored) {
  // A braced list is evaluated in order, so all workers make these broadcasts in the same order.
  return {{broadcast(exchange, root, scored.outputs.width),
           broadcast_vector(exchange, root, scored.outputs.logits),
           broadcast_vector(exchange, root, scored.outputs.labels)},
          broadcast_vector(exchange, root, scored.samples)};
}

}  // namespace trainerd::train
