#include "daemon/train/gpu/worker.h"

#include <numeric>

#include "daemon/train/gpu/prefetcher.h"

namespace trainerd::train {
namespace {

constexpr Index kSquareSums = 512;

// A graph is replayed for many steps, so it finds what differs between them in device memory.
struct StepControl {
  Index step;
  ErrorFlag not_finite;
};

// These buffers have a place for each sample that the worker has in a step.
struct SampleBuffers {
  SampleBuffers(const Device& device, InputPipeline& input, ImageShape shape, Index count)
      : prefetcher(device, input, shape, count),
        label_ranks(device, count),
        losses(device.allocate_pinned(count * kFloatBytes)),
        weights(device.allocate_pinned(count * kFloatBytes)) {}

  Prefetcher prefetcher;
  Mirrored<std::int32_t> label_ranks;
  Pages losses;
  Pages weights;
};

class GpuWorker final : public Worker {
 public:
  GpuWorker(const Workload& workload, const Device& device, Communicator& communicator,
            Plans&& plans, Exchange& exchange, const DeviceDecoder& decoder)
      : Worker(workload, std::move(plans), exchange, decoder),
        device_(device),
        communicator_(communicator),
        host_state_(workload.state_bytes()),
        parameter_kinds_(device, workload.model.summed_size / kParameterAlignment),
        control_(device, 1),
        commit_(device, 1),
        square_sums_(device, kSquareSums) {
    resize_buffers(workload.own_slices());
    std::ranges::copy(optimizer_.parameter_kinds(), parameter_kinds_.on_host().begin());
    parameter_kinds_.copy_to_device();
    if (const std::vector<float> scales = optimizer_.rate_scales(); !scales.empty()) {
      const Mirrored<float>& mirrored = rate_scales_.emplace(device, std::ssize(scales));
      std::ranges::copy(scales, mirrored.on_host().begin());
      mirrored.copy_to_device();
      state_view_.rate_scales = mirrored.on_device();
    }
    autotune();
  }
  // Freeing memory waits for the device, which a hung all-reduce would hold for ever.
  ~GpuWorker() override { abort_all_reduces(); }

  std::span<const float> state() override {
    if (!std::exchange(host_state_is_current_, true)) {
      device_.copy(state_.as<float>(), host_state_.as<float>());
      device_.finish();
    }
    return host_state_.as<float>();
  }

  void load(const std::function<void(std::span<float>)>& fill) override {
    fill(host_state_.as<float>());
    device_.copy(host_state_.as<float>(), state_.as<float>());
    device_.finish();
    host_state_is_current_ = true;
  }

  double decay_loss() override {
    device_.sum_squares(state_view_, square_sums_.on_device());
    square_sums_.copy_to_host();
    device_.finish();
    const std::span<double> sums = square_sums_.on_host();
    return config_.optimizer.weight_decay * std::accumulate(sums.begin(), sums.end(), 0.0) / 2;
  }

  std::span<const float> gradients_on_host() override {
    const std::span<float> values = gradients_.values();
    if (!host_gradients_) host_gradients_ = device_.allocate_pinned(values.size_bytes());
    device_.copy(values, host_gradients_->as<float>());
    device_.finish();
    return host_gradients_->as<float>();
  }

  void rebuild_reducer() override {
    step_graphs_.clear();
    has_used_reducer_ = false;
    communicator_.recover(std::exchange(fault_, {}));
    gradients_.discard_step();
  }

 private:
  void autotune() {
    std::ranges::fill(samples_->weights.as<float>(), 1);
    for (auto& [key, program] : programs_) {
      load_slice(program, 0);
      forward(program, {}, 0);
      if (key.first == Mode::training) program.backward(samples_->weights.as<float>());
    }
    device_.finish();
  }

  StepResult run_on_device(const Position& at,
                           const std::function<void(const StepResources&)>& work) override {
    control_.on_host()[0] = {at.step, 0};
    std::ranges::fill(samples_->weights.as<float>(), sample_weight(at));
    report::TimeSplit time;
    if (std::exchange(prefetched_, std::nullopt) != at) {
      start_loading(at);
      time.input = upload_samples();
    }
    input_errors_ = samples_->prefetcher.advance();
    const Position next = workload_.epochs().after(at);
    // A validation would overwrite the prefetched samples.
    const bool prefetches = !workload_.validates_at(next) && config_.has_length() &&
                            next.step < config_.last_step(workload_.epochs(), at);
    if (prefetches) start_loading(next);
    try {
      launch_step(workload_.samples_at(at), work);
      if (prefetches) time.input += upload_samples();
      communicator_.wait_for_device();
    } catch (const ReducerFailure& failure) {
      fault_ = ReducerFault::of(failure);
      abort_all_reduces();
      samples_->prefetcher.cancel();
      return {.score = {}, .reducer_failed = true};
    } catch (...) {
      abort_all_reduces();
      samples_->prefetcher.cancel();
      throw;
    }
    if (prefetches) prefetched_ = next;
    trace.mark("gpu", "compute and sum");
    const auto [targets, losses, label_ranks] = outputs();
    return {.score = Score::of(targets, losses, label_ranks),
            .is_finite = control_.on_host()[0].not_finite == 0,
            .time = time,
            .is_timed = false};
  }

  void launch_step(Index samples, const std::function<void(const StepResources&)>& work) {
    const auto enqueue = [&] {
      ErrorFlag* not_finite = &control_.on_device().data()->not_finite;
      control_.copy_to_device();
      work({communicator_.reducer(), not_finite, samples_->weights.as<float>()});
      device_.find_non_finite(gradients_.values(), not_finite);
      samples_->label_ranks.copy_to_host();
      control_.copy_to_host();
    };
    // All workers must capture at the same step, so a graph's key is the same on all.
    if (has_used_reducer_)
      return launch(step_graphs_[{samples, gradients_.compressor() != nullptr}], enqueue);
    // A new reducer's first step is not captured, because it loads kernels that have not run yet.
    fit_buckets_to_network(communicator_.reducer(), [&] { communicator_.wait_for_device(); });
    has_used_reducer_ = true;
    enqueue();
  }

  SliceOutputs run_validation_slice(std::span<const Range> slices, std::size_t index,
                                    const std::function<void()>& work) override {
    const auto prefetch = [&](Range slice) {
      samples_->prefetcher.start({slice});
      upload_samples();
    };
    prefetched_.reset();
    if (index == 0) prefetch(slices[0]);
    input_errors_ += samples_->prefetcher.advance();
    work();
    samples_->label_ranks.copy_to_host();
    if (index + 1 < slices.size()) prefetch(slices[index + 1]);
    device_.finish();
    return outputs();
  }

  // The prefetcher has put the slice's bytes on the device, so they only need converting.
  void load_slice(Program& program, Index first) override {
    const ImageShape shape = workload_.loaded_shape;
    const Shape source{program.input().n, shape.channels, shape.height, shape.width};
    device_.import_images({source, program.input(), config_.model_spec.scaling},
                          samples_->prefetcher.pixels(first), program.images());
  }

  void forward(Program& program, SliceContext context, Index first) override {
    context.live_step = &control_.on_device().data()->step;
    context.targets = samples_->prefetcher.targets(first);
    context.label_ranks = &samples_->label_ranks.on_device()[first];
    program.forward(with_target_rows(context), samples_->losses.as<float>().subspan(first));
  }

  void apply(const Commit& commit) override {
    communicator_.note_success();
    commit_.on_host()[0] = commit;
    launch(update_graph_, [&] {
      commit_.copy_to_device();
      device_.commit(commit_.on_device().data(), state_view_, gradients_.values());
    });
    host_state_is_current_ = false;
  }

  void reconnect() override {
    abort_all_reduces();
    has_used_reducer_ = false;
    fault_ = {};
    communicator_.reconnect();
  }

  void resize_buffers(Index slices) override {
    device_.finish();
    step_graphs_.clear();
    prefetched_.reset();
    const Index count = std::max<Index>(slices, 1) * workload_.input_options().max_samples;
    if (samples_ && std::ssize(samples_->label_ranks.on_host()) >= count) return;
    samples_.emplace(device_, input_, workload_.loaded_shape, count);
  }

  void start_loading(const Position& at) {
    input_.begin_step(at);
    samples_->prefetcher.start(own_slices(workload_.samples_at(at)));
  }

  double upload_samples() {
    exchange_.activity.set("waiting for its samples");
    const double idle_seconds = samples_->prefetcher.upload();
    exchange_.activity.set("computing on its GPU");
    return idle_seconds;
  }

  SliceOutputs outputs() const {
    return {samples_->prefetcher.targets_on_host(), samples_->losses.as<float>(),
            samples_->label_ranks.on_host()};
  }

  // Replays `graph`, which is captured from `enqueue` the first time.
  void launch(std::unique_ptr<CudaGraph>& graph, const std::function<void()>& enqueue) const {
    if (!config_.records_steps || !communicator_.reducer().is_capturable()) return enqueue();
    if (!graph) graph = device_.capture(enqueue);
    graph->replay();
  }

  void abort_all_reduces() {
    step_graphs_.clear();  // NCCL's abort waits until no graph holds its collectives.
    communicator_.abort();
  }

  const Device& device_;
  Communicator& communicator_;
  Pages host_state_;
  bool host_state_is_current_ = false;
  std::optional<Pages> host_gradients_;
  Mirrored<ParameterKind> parameter_kinds_;
  std::optional<Mirrored<float>> rate_scales_;
  StateView state_view_ = optimizer_.view_of(state_.as<float>(), parameter_kinds_.on_device());
  std::optional<SampleBuffers> samples_;
  std::optional<Position> prefetched_;  // The samples of this step have been uploaded.
  Mirrored<StepControl> control_;
  Mirrored<Commit> commit_;
  Mirrored<double> square_sums_;
  // A key has the global batch size, and says whether the step uses PowerSGD.
  std::map<std::pair<Index, bool>, std::unique_ptr<CudaGraph>> step_graphs_;
  std::unique_ptr<CudaGraph> update_graph_;
  bool has_used_reducer_ = false;
  ReducerFault fault_;
};

}  // namespace

std::unique_ptr<Worker> make_gpu_worker(const Workload& workload, const Device& device,
                                        Communicator& communicator, Plans&& plans,
                                        Exchange& exchange, const DeviceDecoder& decoder) {
  return std::make_unique<GpuWorker>(workload, device, communicator, std::move(plans), exchange,
                                     decoder);
}

}  // namespace trainerd::train
