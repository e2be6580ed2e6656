// These sinks give the lines and the TensorBoard tags of mnist_with_summaries.py.

#include "daemon/config/dialects/dialects.h"
#include "daemon/report/console.h"
#include "daemon/report/dialect_sinks.h"
#include "daemon/report/events.h"
#include "daemon/store/predictor.h"
#include "kernels/cpu/backend.h"

namespace trainerd::report {
namespace {

using config::summaries::kUpdatesPerTest;

// Returns nothing for a validation that the original would not do, unless it is the last.
std::optional<Index> test_step(Index updates, Index last_step) {
  if (updates % kUpdatesPerTest == 0) return config::summaries::step_of_test(updates);
  if (updates == last_step) return config::summaries::step_of_update(updates) + 1;
  return std::nullopt;
}

class SummariesConsole final : public Sink {
 public:
  explicit SummariesConsole(bool eval_only) : eval_only_(eval_only) {}

  void started(const RunStart& run) override { last_step_ = run.last_step; }
  void validated(Index updates, const Evaluation& score) override {
    const std::optional<Index> step =
        eval_only_ ? config::summaries::step_of_test(updates) : test_step(updates, last_step_);
    if (step)
      print_now(fmt::format("Accuracy at step {}: {:#}\n", *step,
                            static_cast<float>(score.top1 / score.samples)));
  }

 private:
  bool eval_only_;
  Index last_step_ = 0;
};

class SummariesLog final : public Sink {
 public:
  explicit SummariesLog(const RunInfo& run)
      : run_(run),
        model_(run.config.model_spec.build({run.model.input(), run.config.classes})),
        pixels_(kSamples * run.loaded_shape.size()) {}

  void started(const RunStart& run) override {
    const Path& folder = run_.config.output.summaries.log_dir;
    const Index first =
        run.step == 0 ? 0
                      : config::summaries::step_of_update(run.step + (run.repeats_step ? 0 : 1));
    train_ = std::make_unique<RecordLog>(open_events_in(folder / "train", first));
    test_ = std::make_unique<RecordLog>(open_events_in(folder / "test", first));
    at_ = run.at;
    last_step_ = run.last_step;
  }

  void stepped(const StepReport& step) override {
    const Position from = std::exchange(at_, step.at);
    Summary summary = scalars_of(step.score, 1 - run_.config.output.summaries.dropout_rate);
    if (step.step % kUpdatesPerTest == 1) {
      const SharedDataset& data = run_.data.training;
      add_images_and_histograms(summary, data,
                                training_sampler(*data, run_.config.global_batch_size, {kSamples},
                                                 run_.config.seed, from, from.step + 1));
    }
    train_->append(summary.record_at(config::summaries::step_of_update(step.step)));
  }

  void validated(Index updates, const Evaluation& score) override {
    const std::optional<Index> step = test_step(updates, last_step_);
    if (!step) return;
    Summary summary = scalars_of(score, 1);
    add_images_and_histograms(summary, run_.data.validation,
                              validation_sampler(*run_.data.validation, {kSamples}));
    test_->append(summary.record_at(*step));
  }

  void flush() override {
    train_->flush();
    test_->flush();
  }

 private:
  static constexpr Index kSamples = 50;  // The activations of this many samples make a histogram.
  static constexpr Index kImages = 10;

  template <class Visit>
  void for_each_tensor(const Visit& visit) const {
    for (const Parameter& tensor : model_.tensors) {
      visit(fmt::format("layer{}/{}/summaries/", tensor.name.starts_with("fc1") ? 1 : 2,
                        tensor.dims.size() == 2 ? "weights" : "biases"),
            part(run_.state(), tensor.range()));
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
      summary.add_scalar(scope + "max", moments.max);
      summary.add_scalar(scope + "min", moments.min);
    });
    return summary;
  }

  void add_images_and_histograms(Summary& summary, const SharedDataset& data,
                                 BatchSampler sampler) {
    for_each_tensor([&](const std::string& scope, std::span<const float> values) {
      summary.add_histogram(scope + "histogram", values);
    });
    const ImageShape shape = run_.loaded_shape;
    std::vector<Target> targets(kSamples);
    std::vector<BadSample> ignored;
    const Index count = Loader(data, std::move(sampler), run_.config.input.for_validation(shape))
                            .load(pixels_, targets, ignored);
    for (Index n = 0; n < std::min(count, kImages); ++n) {
      summary.add_image(fmt::format("input_reshape/input/image/{}", n), shape,
                        std::span(pixels_).subspan(n * shape.size(), shape.size()));
    }
    const auto watch = [&](const Node& node, std::span<const float> output) {
      const bool is_last = node.name == model_.head().name;
      const std::string layer = is_last ? "layer2" : "layer1";
      if (!node.parameters.empty())
        summary.add_histogram(layer + "/Wx_plus_b/pre_activations", output);
      if (is_last || std::holds_alternative<Relu>(node.op))
        summary.add_histogram(layer + "/activations", output);
    };
    // A worker's state never moves in memory, so one predictor serves the whole run.
    const std::span<const float> state = run_.state();
    if (!predictor_) {
      backend_ = make_cpu_backend({run_.threads});
      predictor_.emplace(model_, state, *backend_,
                         store::Predictor::Options{shape, kSamples, run_.config.model_spec.scaling,
                                                   model_.logits(), false});
    }
    predictor_->run(pixels_, count, watch);
  }

  RunInfo run_;
  Model model_;  // This copy is not fused, so that each layer's activations can be seen.
  std::vector<std::uint8_t> pixels_;
  std::unique_ptr<HostBackend> backend_;
  std::optional<store::Predictor> predictor_;
  std::unique_ptr<RecordLog> train_;
  std::unique_ptr<RecordLog> test_;
  Position at_;
  Index last_step_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_summaries_console(const config::RunConfig& config) {
  return std::make_unique<SummariesConsole>(config.eval_only);
}
std::unique_ptr<Sink> make_summaries_log(const RunInfo& run) {
  return std::make_unique<SummariesLog>(run);
}

}  // namespace trainerd::report
