// The lines and the TensorBoard tags of mnist_with_summaries.py.

#include "daemon/dialects/reports.h"
#include "daemon/dialects/summaries.h"
#include "daemon/job/design.h"
#include "daemon/report/console.h"
#include "daemon/report/events.h"
#include "daemon/weights/classifier.h"

namespace trainerd {
namespace {

using summaries::kUpdatesPerTest;

// Nothing for a validation that the original would not do, unless it is the last.
std::optional<Index> test_step(const Setup& setup, Index updates) {
  if (updates % kUpdatesPerTest == 0) return summaries::step_of_test(updates);
  if (updates == setup.last_step()) return summaries::step_of_update(updates) + 1;
  return std::nullopt;
}

class SummariesReport final : public Report {
 public:
  explicit SummariesReport(const Setup& setup) : setup_(setup) {}

  void started(const RunStart& /*run*/) override {}
  void stepped(const StepReport& /*step*/) override {}
  void validated(Index updates, const Evaluation& score) override {
    const std::optional<Index> step =
        setup_.job.eval_only ? summaries::step_of_test(updates) : test_step(setup_, updates);
    if (step)
      print_now(fmt::format("Accuracy at step {}: {:#}\n", *step,
                            static_cast<float>(score.top1 / score.samples)));
  }
  void finished(const RunEnd& /*end*/) override {}

 private:
  const Setup& setup_;
};

class SummariesLog final : public Report {
 public:
  explicit SummariesLog(const Setup& setup)
      : setup_(setup),
        model_(model_in(setup.settings, setup.model.input(), setup.job.classes)),
        pixels_(kSamples * setup.loaded_shape.size()) {}

  void started(const RunStart& run) override {
    const Path folder = setup_.settings.text("log_dir");
    const Index first =
        run.step == 0 ? 0 : summaries::step_of_update(run.step + (run.repeats_step ? 0 : 1));
    train_ = std::make_unique<Journal>(open_events_in(folder / "train", first));
    test_ = std::make_unique<Journal>(open_events_in(folder / "test", first));
    at_ = run.at;
  }

  void stepped(const StepReport& step) override {
    const Position from = std::exchange(at_, step.at);
    Summary summary = scalars_of(step.score, 1 - setup_.settings.real("dropout_rate"));
    if (step.step % kUpdatesPerTest == 1) {
      const SharedDataset& data = setup_.data.training;
      add_pictures(summary, data,
                   training_itinerary(*data, setup_.job.global_batch_size, {kSamples},
                                      setup_.job.seed, from, from.step + 1));
    }
    train_->append(summary.record_at(summaries::step_of_update(step.step)));
  }

  void validated(Index updates, const Evaluation& score) override {
    const std::optional<Index> step = test_step(setup_, updates);
    if (!step) return;
    Summary summary = scalars_of(score, 1);
    add_pictures(summary, setup_.data.validation,
                 validation_itinerary(*setup_.data.validation, {kSamples}));
    test_->append(summary.record_at(*step));
  }

  void finished(const RunEnd& /*end*/) override {}

 private:
  static constexpr Index kSamples = 50;  // Whose activations make a histogram.
  static constexpr Index kImages = 10;

  template <class Visit>
  void for_each_tensor(const Visit& visit) const {
    for (const Tensor& tensor : model_.tensors) {
      visit(fmt::format("layer{}/{}/summaries/", tensor.name.starts_with("fc1") ? 1 : 2,
                        tensor.dims.size() == 2 ? "weights" : "biases"),
            part(setup_.worker->state(), tensor.range()));
    }
  }

  Summary scalars_of(const Score& score, double keep_probability) const {
    Summary summary{{"accuracy_1", score.top1 / score.samples},
                    {"cross_entropy_1", score.loss / score.samples},
                    {"dropout/dropout_keep_probability", keep_probability}};
    for_each_tensor([&](const std::string& scope, std::span<const float> values) {
      const Moments moments(values);
      summary.add_scalar(scope + "mean", moments.mean());
      summary.add_scalar(scope + "stddev_1", moments.deviation());
      summary.add_scalar(scope + "max", moments.most);
      summary.add_scalar(scope + "min", moments.least);
    });
    return summary;
  }

  void add_pictures(Summary& summary, const SharedDataset& data, Itinerary itinerary) {
    for_each_tensor([&](const std::string& scope, std::span<const float> values) {
      summary.add_histogram(scope + "histogram", values);
    });
    const ImageShape shape = setup_.loaded_shape;
    std::vector<Target> targets(kSamples);
    std::vector<BadSample> ignored;
    const Index count = Loader(data, std::move(itinerary), setup_.job.input.for_validation(shape))
                            .load(pixels_, targets, ignored);
    for (Index n = 0; n < std::min(count, kImages); ++n) {
      summary.add_image(fmt::format("input_reshape/input/image/{}", n), shape,
                        std::span(pixels_).subspan(n * shape.size(), shape.size()));
    }
    const auto watch = [&](const Node& node, std::span<const float> output) {
      const bool is_last = node.name == model_.head().name;
      const std::string layer = is_last ? "layer2" : "layer1";
      if (node.weight) summary.add_histogram(layer + "/Wx_plus_b/pre_activations", output);
      if (is_last || std::holds_alternative<Relu>(node.op))
        summary.add_histogram(layer + "/activations", output);
    };
    // A worker's state stays where it is.
    const std::span<const float> state = setup_.worker->state();
    if (!classifier_)
      classifier_.emplace(model_, state,
                          Classifier::Options{shape, kSamples, setup_.job.design.scaling,
                                              setup_.machine.threads, false});
    classifier_->logits(pixels_, count, watch);
  }

  const Setup& setup_;
  Model model_;  // Not fused.
  std::vector<std::uint8_t> pixels_;
  std::optional<Classifier> classifier_;
  std::unique_ptr<Journal> train_;
  std::unique_ptr<Journal> test_;
  Position at_;
};

}  // namespace

std::unique_ptr<Report> make_summaries_report(const Setup& setup) {
  return std::make_unique<SummariesReport>(setup);
}
std::unique_ptr<Report> make_summaries_log(const Setup& setup) {
  return std::make_unique<SummariesLog>(setup);
}

}  // namespace trainerd
