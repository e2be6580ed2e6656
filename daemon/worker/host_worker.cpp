#include "daemon/worker/host_worker.h"

#include "base/stopwatch.h"
#include "daemon/worker/step_sum.h"

namespace trainerd {
namespace {

// No sum of products of such values can overflow.
bool has_finite_product(const Factors& factors) {
  constexpr float kLimit = 0x1p50F;
  int misfits = 0;
  for (const std::span<const float> rows :
       {std::span(factors.rows.inputs, factors.input.size()),
        std::span(factors.rows.gradients, factors.input.n * factors.units)}) {
    for (const float value : rows) misfits |= std::abs(value) <= kLimit ? 0 : 1;
  }
  return misfits == 0;
}

class HostWorker final : public Worker {
 public:
  HostWorker(const Workload& workload, const HostBackend& backend, Plans&& plans,
             Exchange& exchange)
      : Worker(workload, exchange),
        backend_(backend),
        state_(workload.state_bytes()),
        arena_(arena_bytes(plans)),
        reducer_(job_.sums_over_workers ? make_host_reducer(exchange) : make_lone_reducer()),
        sum_(workload.model, backend, workload.sum_options()),
        planes_(workload.input_options()),
        pixels_(workload.input_options().most_samples * workload.loaded_shape.size()),
        targets_(workload.input_options().most_samples),
        losses_(targets_.size()),
        label_ranks_(losses_.size()),
        sample_weights_(losses_.size()) {
    bind(std::move(plans), arena_.as<std::byte>(), state_.as<float>(), sum_.values());
    if (!job_.output.trace_file) return;
    for (auto& [size, program] : programs_) {
      program.observer = [this](const char* pass, const Node& node, const float* /*output*/) {
        trace.mark(pass, node.name);
      };
    }
  }

  std::span<const float> state() override { return state_.as<float>(); }
  void load(const std::function<void(std::span<float>)>& fill) override {
    fill(state_.as<float>());
  }
  double decay_loss() override { return optimizer_.decay_loss(state()); }
  std::span<const float> own_sum() override { return sum_.values(); }

 private:
  Outcome sum_step(const Position& at) override {
    try {
      Alarm misfit = 0;
      time_ = {};
      if (!std::exchange(knows_link_, true)) fit_to_link(sum_, *reducer_, [] {});
      const Score score = sum_slices(at, misfit);
      return {.score = score, .is_finite = misfit == 0 && is_sum_finite(), .time = time_};
    } catch (...) {
      reducer_->abort();  // It may still hold buckets, whose memory is about to go.
      throw;
    }
  }

  bool is_sum_finite() const {
    const auto is_finite = [&](const Bucket& bucket) {
      return sum_.is_kept(bucket) || backend_.all_finite(part(sum_.values(), bucket.range));
    };
    return std::ranges::all_of(sum_.buckets(), is_finite) &&
           std::ranges::all_of(sum_.kept_factors(), has_finite_product, &FactoredWeight::factors);
  }

  Score sum_slices(const Position& at, Alarm& misfit) {
    const Index samples = workload_.epochs().batch_at(at).size();
    const std::vector<Range> slices = own_slices(samples);
    std::fill(sample_weights_.begin(), sample_weights_.end(), sample_weight(samples));

    Score score;
    input_.begin_step(at);
    sum_.begin(samples, ceil_div(samples, job_.batch_size), std::ssize(slices), *reducer_, &misfit);
    for (const Range slice : slices) {
      Program& step = program(Mode::training, slice);
      const auto targets = forward(step, SliceContext::within(samples, slice, job_.seed, at.step));
      score += Score::of(targets, losses_, label_ranks_);
      step.backward(
          sample_weights_, [&](Index offset) { sum_.complete_from(offset); },
          [&](const Node& node) { return sum_.rows_for(node, slice.begin); });
      sum_.end_slice();
    }
    const Stopwatch wait;
    sum_.finish();
    trace.mark("exchange", "sum");
    if (exchange_.size() > 1) time_.exchange = wait.seconds();
    return score;
  }

  void reconnect() override {
    sum_.drop();
    knows_link_ = false;
  }
  void make_room(Index own_slices) override { sum_.reserve(own_slices); }

  void apply(const Commit& commit) override {
    optimizer_.apply(backend_, commit, sum_.values(), state_.as<float>(), sum_.kept_factors());
  }

  void validate_own_slices() override {
    for (const Range slice : own_slices(workload_.data.validation->size())) {
      count_validated(forward(program(Mode::inference, slice), {}), losses_, label_ranks_);
    }
  }

  // On the input's next slice. Decoding is quickest with all cores at it, so it has no threads of
  // its own.
  std::span<const Target> forward(Program& program, SliceContext slice) {
    const std::span<Target> targets = std::span(targets_).first(program.input().n);
    exchange_.check();
    const Stopwatch loading;
    exchange_.activity.set("waiting for its samples");
    input_.load(pixels_.as<std::uint8_t>(), targets, findings_);
    exchange_.activity.set("computing a slice");
    const float* images = planes_.of(pixels_.as<std::uint8_t>().data(), std::ssize(targets));
    time_.input += loading.seconds();
    backend_.import_tensor(program.input(), images, program.images());
    trace.mark("input", "load");
    slice.targets = targets.data();
    slice.label_ranks = label_ranks_.data();
    program.forward(slice, losses_);
    return targets;
  }

  const HostBackend& backend_;
  Pages state_;
  Pages arena_;
  std::unique_ptr<Reducer> reducer_;
  StepSum sum_;
  Planes planes_;
  Pages pixels_;
  std::vector<Target> targets_;
  std::vector<float> losses_;
  std::vector<std::int32_t> label_ranks_;
  std::vector<float> sample_weights_;
  TimeSplit time_;
  bool knows_link_ = false;
};

}  // namespace

std::unique_ptr<Worker> make_host_worker(const Workload& workload, const HostBackend& backend,
                                         Plans&& plans, Exchange& exchange) {
  return std::make_unique<HostWorker>(workload, backend, std::move(plans), exchange);
}

}  // namespace trainerd
