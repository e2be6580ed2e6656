#include "daemon/worker/host_worker.h"

#include "daemon/worker/step_sum.h"

namespace trainerd {
namespace {

class HostWorker final : public Worker {
 public:
  HostWorker(const Workload& workload, const HostBackend& backend, Plans&& plans,
             Exchange& exchange)
      : Worker(workload, exchange),
        backend_(backend),
        state_(workload.state_bytes()),
        arena_(arena_bytes(plans)),
        reducer_(make_host_reducer(exchange)),
        sum_(workload.model, backend, workload.sum_options()),
        loader_(workload.loader_options()),
        losses_(workload.loader_options().most_samples),
        label_ranks_(losses_.size()),
        sample_weights_(losses_.size()) {
    bind(std::move(plans), {arena_.as<std::byte>(), state_.as<float>(), sum_.values()});
  }

  std::span<const float> state() override { return state_.as<float>(); }
  void load(const std::function<void(std::span<float>)>& fill) override {
    fill(state_.as<float>());
  }
  double decay_loss() override { return optimizer_.decay_loss(state()); }

 private:
  Outcome sum_step(const Position& at) override {
    try {
      Alarm misfit = 0;
      const Score score = sum_slices(at, misfit);
      return {score, misfit == 0 && backend_.all_finite(sum_.values())};
    } catch (...) {
      reducer_->abort();  // It may still hold buckets, whose memory is about to go.
      throw;
    }
  }

  Score sum_slices(const Position& at, Alarm& misfit) {
    const Index samples = workload_.epochs().batch_at(at).size();
    const std::vector<Range> slices = own_slices(samples);
    std::fill(sample_weights_.begin(), sample_weights_.end(), sample_weight(samples));

    Score score;
    sum_.begin(ceil_div(samples, job_.batch_size), std::ssize(slices), *reducer_, &misfit);
    for (const Range slice : slices) {
      Program& step = program(Mode::training, slice);
      score += forward(step, *workload_.data.training,
                       SliceContext::within(samples, slice, job_.seed, at.step),
                       [&](Index n) { return sample_at(at, slice.begin + n); });
      step.backward(sample_weights_, [&](Index offset) { sum_.complete_from(offset); });
      sum_.end_slice();
    }
    sum_.finish();
    return score;
  }

  void apply(const Commit& commit) override {
    optimizer_.apply(backend_, commit, sum_.values(), state_.as<float>());
  }

  Score validate_own_slices() override {
    const Dataset& data = *workload_.data.validation;
    Score score;
    for (const Range slice : own_slices(data.size())) {
      score += forward(program(Mode::inference, slice), data, {},
                       [&](Index n) { return slice.begin + n; });
    }
    return score;
  }

  Score forward(Program& program, const Dataset& data, SliceContext slice,
                const std::function<Index(Index)>& index_of) {
    const Index count = program.input().n;
    const Loader::Slice samples = loader_.load(data, count, index_of);
    backend_.import_tensor(program.input(), samples.images, program.images());
    slice.labels = samples.labels;
    slice.label_ranks = label_ranks_.data();
    program.forward(slice, losses_);
    return Score::of(std::span(losses_).first(count), label_ranks_);
  }

  const HostBackend& backend_;
  Pages state_;
  Pages arena_;
  std::unique_ptr<Reducer> reducer_;
  StepSum sum_;
  Loader loader_;
  std::vector<float> losses_;
  std::vector<std::int32_t> label_ranks_;
  std::vector<float> sample_weights_;
};

}  // namespace

std::unique_ptr<Worker> make_host_worker(const Workload& workload, const HostBackend& backend,
                                         Plans&& plans, Exchange& exchange) {
  return std::make_unique<HostWorker>(workload, backend, std::move(plans), exchange);
}

}  // namespace trainerd
