#include "daemon/worker/device_worker.h"

#include <numeric>

#include "daemon/worker/feed.h"

namespace trainerd {
namespace {

constexpr Index kSquareSums = 512;

// All that differs between two steps of one batch size, but for the samples and their weight.
struct StepControl {
  Index step;
  Alarm alarm;  // A term does not fit the fixed point, or the sum is not finite.
};

// What a worker needs for each of a step's samples.
struct Samples {
  Samples(const Device& device, Input& input, ImageShape shape, Index count, bool decodes_on_device)
      : most(count),
        feed(device, input, shape, count, decodes_on_device),
        label_ranks(device, count),
        losses(device.allocate_pinned(count * kFloatBytes)),
        sample_weights(device.allocate_pinned(count * kFloatBytes)) {}

  Index most;
  Feed feed;
  Mirrored<std::int32_t> label_ranks;
  Pages losses;
  Pages sample_weights;
};

// A step is two recordings: one computes and exchanges, and one commits. The host gives the second
// only once all workers have found the first one's result good.
class DeviceWorker final : public Worker {
 public:
  DeviceWorker(const Workload& workload, const Device& device, Link& link, Plans&& plans,
               Exchange& exchange, const Accelerator& decoding)
      : Worker(workload, exchange, decoding),
        device_(device),
        link_(link),
        host_state_(workload.state_bytes()),
        state_(device.allocate(workload.state_bytes())),
        arena_(device.allocate(arena_bytes(plans))),
        treatments_(device, workload.model.summed_size / kGrainLength),
        sum_(workload.model, device, workload.sum_options()),
        control_(device, 1),
        commit_(device, 1),
        square_sums_(device, kSquareSums),
        decodes_on_device_(decoding != nullptr) {
    make_room(workload.own_slices());
    std::ranges::copy(optimizer_.treatments(), treatments_.on_host().begin());
    treatments_.push();
    bind(std::move(plans), arena_.as<std::byte>(), state_.as<float>(), sum_.values());
    tune();
  }
  DeviceWorker(const DeviceWorker&) = delete;
  DeviceWorker& operator=(const DeviceWorker&) = delete;
  // Freeing memory waits for the device, which a hung sum would hold for ever.
  ~DeviceWorker() override { let_go_of_sums(); }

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
    device_.sum_squares(state_view(), square_sums_.on_device());
    square_sums_.pull();
    device_.finish();
    const std::span<double> sums = square_sums_.on_host();
    return job_.optimizer.weight_decay * std::accumulate(sums.begin(), sums.end(), 0.0) / 2;
  }

  std::span<const float> own_sum() override {
    if (!host_sum_) host_sum_ = device_.allocate_pinned(sum_.values().size_bytes());
    device_.copy(sum_.values(), host_sum_->as<float>());
    device_.finish();
    return host_sum_->as<float>();
  }

 private:
  void tune() {
    std::ranges::fill(samples_->sample_weights.as<float>(), 1);
    for (auto& [size, program] : programs_) {
      forward(program, {}, 0);
      if (size.first == Mode::training)
        program.backward(samples_->sample_weights.as<float>(), [](Index) {});
    }
    device_.finish();
  }

  Outcome sum_step(const Position& at) override {
    const Index batch_size = workload_.epochs().batch_at(at).size();
    control_.on_host()[0] = {at.step, 0};
    std::ranges::fill(samples_->sample_weights.as<float>(), sample_weight(batch_size));
    TimeSplit time;
    if (std::exchange(collected_, std::nullopt) != at) {
      start_loading(at);
      time.input = collect();
    }
    findings_ = samples_->feed.deliver();
    const Position next = workload_.epochs().after(at);
    // A validation would take the parcel.
    const bool loads_next = !workload_.validates_at(next) && job_.has_length() &&
                            next.step < job_.last_step(workload_.epochs(), at);
    if (loads_next) start_loading(next);
    try {
      if (!has_used_link_) fit_to_link(sum_, link_.reducer(), [&] { link_.await_device(); });
      const auto step = [&] { give_step(batch_size); };
      // NCCL sets up a route when it first takes it, which is not safe while recording. After that
      // all workers must record at the same step, so recordings go by the batch size.
      std::exchange(has_used_link_, true) ? give(steps_[batch_size], step) : step();
      if (loads_next) time.input += collect();
      link_.await_device();
    } catch (const LinkFailure& failure) {
      fault_ = failure.what();
      let_go_of_sums();
      samples_->feed.drop();
      return {.score = {}, .lost_link = true};
    } catch (...) {
      let_go_of_sums();
      samples_->feed.drop();
      throw;
    }
    if (loads_next) collected_ = next;
    return {.score = Score::of(samples_->feed.targets_on_host(), samples_->losses.as<float>(),
                               samples_->label_ranks.on_host()),
            .is_finite = control_.on_host()[0].alarm == 0,
            .time = time,
            .is_timed = false};
  }

  double collect() {
    exchange_.activity.set("waiting for its samples");
    const double seconds = samples_->feed.collect();
    exchange_.activity.set("computing on its GPU");
    return seconds;
  }

  void start_loading(const Position& at) {
    input_.begin_step(at);
    samples_->feed.start(own_slices(workload_.epochs().batch_at(at).size()));
  }

  void give_step(Index batch_size) {
    StepControl* control = control_.on_device().data();
    const std::vector<Range> slices = own_slices(batch_size);
    control_.push();
    sum_.begin(batch_size, ceil_div(batch_size, job_.batch_size), std::ssize(slices),
               link_.reducer(), &control->alarm);
    Index first = 0;
    for (const Range slice : slices) {
      SliceContext context = SliceContext::within(batch_size, slice, job_.seed, 0);
      context.live_step = &control->step;
      Program& step = program(Mode::training, slice);
      forward(step, context, first);
      step.backward(
          samples_->sample_weights.as<float>(), [&](Index offset) { sum_.complete_from(offset); },
          [&](const Node& node) { return sum_.rows_for(node, slice.begin); });
      sum_.end_slice();
      first += slice.size();
    }
    sum_.finish();
    device_.find_non_finite(sum_.values(), &control->alarm);
    samples_->label_ranks.pull();
    control_.pull();
  }

  void apply(const Commit& commit) override {
    link_.held();
    commit_.on_host()[0] = commit;
    give(commit_recording_, [&] {
      commit_.push();
      device_.commit(commit_.on_device().data(), state_view(), sum_.values());
    });
    host_state_is_current_ = false;
  }

  void restore_link() override {
    steps_.clear();
    has_used_link_ = false;
    link_.rebuild(std::exchange(fault_, ""));
    sum_.drop();
  }

  void reconnect() override {
    let_go_of_sums();
    has_used_link_ = false;
    fault_.clear();
    link_.reconnect();
    sum_.drop();
  }

  void make_room(Index own_slices) override {
    device_.finish();
    steps_.clear();
    collected_.reset();
    sum_.reserve(own_slices);
    const Index count = std::max<Index>(own_slices, 1) * workload_.input_options().most_samples;
    if (samples_ && samples_->most >= count) return;
    samples_.emplace(device_, input_, workload_.loaded_shape, count, decodes_on_device_);
  }

  void validate_own_slices() override {
    const std::vector<Range> slices = own_slices(workload_.data.validation->size());
    const auto load = [&](std::size_t i) {
      if (i == slices.size()) return;
      samples_->feed.start({slices[i]});
      collect();
    };
    collected_.reset();
    load(0);
    for (std::size_t i = 0; i < slices.size(); ++i) {
      exchange_.check();
      findings_ += samples_->feed.deliver();
      forward(program(Mode::inference, slices[i]), {}, 0);
      samples_->label_ranks.pull();
      load(i + 1);
      device_.finish();
      count_validated(samples_->feed.targets_on_host(), samples_->losses.as<float>(),
                      samples_->label_ranks.on_host());
    }
  }

  // `first` is the slice's place among the delivered samples.
  void forward(Program& program, SliceContext slice, Index first) {
    const Planes::Options input = workload_.input_options();
    const Shape source{program.input().n, input.source.channels, input.source.height,
                       input.source.width};
    device_.import_images({source, program.input(), input.scaling}, samples_->feed.pixels(first),
                          program.images());
    slice.targets = samples_->feed.targets(first);
    slice.label_ranks = &samples_->label_ranks.on_device()[first];
    program.forward(slice, samples_->losses.as<float>().subspan(first));
  }

  void give(std::unique_ptr<Recording>& recording, const std::function<void()>& work) const {
    if (!job_.records_steps || !link_.reducer().is_recordable()) return work();
    if (!recording) recording = device_.record(work);
    recording->replay();
  }

  void let_go_of_sums() {
    steps_.clear();  // An abort waits for the recordings of its sums to go.
    link_.reducer().abort();
  }

  StateView state_view() const {
    const std::span<float> state = state_.as<float>();
    const auto slot = [&](Index index) {
      const bool is_kept = index < std::ssize(optimizer_.slots());
      return is_kept ? part(state, optimizer_.slot_range(index)) : std::span<float>();
    };
    return {treatments_.on_device(), state.first(workload_.model.summed_size), slot(0), slot(1)};
  }

  const Device& device_;
  Link& link_;
  Pages host_state_;
  bool host_state_is_current_ = false;
  Pages state_;
  Pages arena_;
  Mirrored<Treatment> treatments_;
  StepSum sum_;
  std::optional<Pages> host_sum_;
  std::optional<Samples> samples_;
  std::optional<Position> collected_;  // The step whose samples the feed has ready.
  Mirrored<StepControl> control_;
  Mirrored<Commit> commit_;

  Mirrored<double> square_sums_;
  bool decodes_on_device_;
  std::map<Index, std::unique_ptr<Recording>> steps_;
  std::unique_ptr<Recording> commit_recording_;
  bool has_used_link_ = false;
  std::string fault_;
};

}  // namespace

std::unique_ptr<Worker> make_device_worker(const Workload& workload, const Device& device,
                                           Link& link, Plans&& plans, Exchange& exchange,
                                           const Accelerator& decoding) {
  return std::make_unique<DeviceWorker>(workload, device, link, std::move(plans), exchange,
                                        decoding);
}

}  // namespace trainerd
