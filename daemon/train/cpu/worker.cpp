#include "base/stopwatch.h"
#include "daemon/train/engine.h"

namespace trainerd::train {
namespace {

// No sum of products of values within the limit can overflow.
bool has_finite_product(const Factors& factors) {
  constexpr float kLimit = 0x1p50F;
  int too_large = 0;
  for (const std::span<const float> rows :
       {std::span(factors.rows.inputs, factors.input.size()),
        std::span(factors.rows.gradients, factors.input.n * factors.units)}) {
    for (const float value : rows) too_large |= std::abs(value) <= kLimit ? 0 : 1;
  }
  return too_large == 0;
}

class CpuWorker final : public Worker {
 public:
  CpuWorker(const Workload& workload, const HostBackend& backend, Plans&& plans, Exchange& exchange)
      : Worker(workload, std::move(plans), exchange),
        backend_(backend),
        reducer_(config_.sums_over_workers ? make_host_reducer(exchange)
                                           : make_single_worker_reducer()),
        input_transform_(workload.input_options()),
        pixels_(workload.input_options().max_samples * workload.loaded_shape.size()),
        losses_(workload.input_options().max_samples),
        label_ranks_(losses_.size()) {
    trace_layers();
  }

  void skip_frozen_layers(FrozenOutputs outputs) override {
    frozen_values_.resize(losses_.size() * outputs.width);
    Worker::skip_frozen_layers(std::move(outputs));
    trace_layers();
  }

  std::span<const float> state() override { return state_.as<float>(); }
  void load(const std::function<void(std::span<float>)>& fill) override {
    fill(state_.as<float>());
  }
  double decay_loss() override { return optimizer_.decay_loss(state()); }
  std::span<const float> gradients_on_host() override { return gradients_.values(); }

 private:
  void trace_layers() {
    if (!config_.output.trace_file) return;
    for (auto& [key, program] : programs_) {
      program.observer = [this](const char* pass, const FusedNode& fused, const float* /*output*/) {
        trace.mark(pass, workload_.model.nodes[fused.node].name);
      };
    }
  }

  StepResult run_on_device(const Position& at,
                           const std::function<void(const StepResources&)>& work) override try {
    if (!std::exchange(knows_network_, true)) fit_buckets_to_network(*reducer_, [] {});
    ErrorFlag not_finite = 0;
    result_ = {};
    sample_weights_.assign(losses_.size(), sample_weight(at));
    input_.begin_step(at);
    work({*reducer_, &not_finite, sample_weights_});
    trace.mark("exchange", "sum");
    if (exchange_.size() > 1) result_.time.exchange = gradients_.finish_seconds();
    result_.is_finite = not_finite == 0 && are_gradients_finite();
    return result_;
  } catch (...) {
    reducer_->abort();  // It may still hold buckets, whose memory is about to be freed.
    throw;
  }

  SliceOutputs run_validation_slice(std::span<const Range> /*slices*/, std::size_t /*index*/,
                                    const std::function<void()>& work) override {
    work();
    return {targets_, losses_, label_ranks_};
  }

  // Decoding is quickest when all cores share it, so the CPU does not load in the background.
  void load_slice(Program& program, Index /*first*/) override {
    exchange_.check();
    const Stopwatch loading;
    targets_.resize(program.input().n);
    exchange_.activity.set("waiting for its samples");
    const float* images = frozen_outputs() != nullptr ? load_frozen_outputs() : load_images();
    exchange_.activity.set("computing a slice");
    result_.time.input += loading.seconds();
    program.import_images(images);
    trace.mark("input", "load");
  }

  const float* load_images() {
    input_.load(pixels_.as<std::uint8_t>(), targets_, input_errors_);
    return input_transform_.apply(pixels_.as<std::uint8_t>().data(), std::ssize(targets_));
  }

  const float* load_frozen_outputs() {
    input_.load_frozen(frozen_values_, targets_);
    return frozen_values_.data();
  }

  void forward(Program& program, SliceContext context, Index /*first*/) override {
    context.targets = targets_.data();
    context.label_ranks = label_ranks_.data();
    program.forward(with_target_rows(context), losses_);
    result_.score += Score::of(targets_, losses_, label_ranks_);
  }

  void apply(const Commit& commit) override {
    apply_update(backend_, commit, optimizer_.ranges(), optimizer_.view_of(state_.as<float>()),
                 gradients_.values(), gradients_.kept_factors());
  }

  void reconnect() override { knows_network_ = false; }

  bool are_gradients_finite() const {
    const auto is_finite = [&](const Bucket& bucket) {
      return gradients_.is_kept(bucket) ||
             backend_.all_finite(part(gradients_.values(), bucket.range));
    };
    return std::ranges::all_of(gradients_.buckets(), is_finite) &&
           std::ranges::all_of(gradients_.kept_factors(), has_finite_product,
                               &FactoredWeight::factors);
  }

  const HostBackend& backend_;
  std::unique_ptr<Reducer> reducer_;
  InputTransform input_transform_;
  Pages pixels_;
  std::vector<float> frozen_values_;
  std::vector<Target> targets_;
  std::vector<float> losses_;
  std::vector<std::int32_t> label_ranks_;
  std::vector<float> sample_weights_;
  StepResult result_;  // The slices of the current step add to it.
  bool knows_network_ = false;
};

}  // namespace

std::unique_ptr<Worker> make_cpu_worker(const Workload& workload, const HostBackend& backend,
                                        Plans&& plans, Exchange& exchange) {
  return std::make_unique<CpuWorker>(workload, backend, std::move(plans), exchange);
}

}  // namespace trainerd::train
