// These run whole steps through the GPU's host code and the doubles, and compare them with the
// reference on one worker. Under mpirun the GPU's side has a worker for each rank, joined by NCCL.

#include "comm/collectives.h"
#include "comm/nccl/reducer.h"
#include "daemon/launch/launcher.h"
#include "daemon/train/engine.h"
#include "daemon/train/gpu/worker.h"
#include "data/loading/synthetic.h"
#include "kernels/check/numbers.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/reference/backend.h"
#include "models/plan/candidates.h"
#include "tests/gpu/open_device.h"
#include "tests/gpu/rounding_reference.h"
#include "tests/gpu/small_models.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

Exchange& job_exchange() {
  static const std::unique_ptr<Exchange> exchange = [] {
    std::unique_ptr<Exchange> ranks = launch::Launcher::detect().join_mpi();
    return ranks ? std::move(ranks) : make_single_worker_exchange();
  }();
  return *exchange;
}

struct Case {
  const char* model;
  Index batch_size;
  Index global_batch_size;
  Index steps;
  Index side = 8;
};

struct GpuRun {
  Precision precision;
  bool has_candidates = false;  // They are not timed, so every one that is right is kept.
  bool is_alone = false;        // Under mpirun, each rank then does all of the work by itself.
  RoundingReference* recorder = nullptr;
  const char* fault = "";  // It is planted after tuning, which would refuse it.
};

class Run {
 public:
  Run(const Case& which, bool deterministic)
      : steps_(which.steps),
        model_(build_small_model(which.model, which.side)),
        fused_(fuse(model_, *make_reference_backend())),
        data_(make_synthetic_data("mnist", {3, which.side, which.side}, kSmallClasses, 1)),
        start_(model_.size) {
    config_.model_spec = zoo_entry("lenet");
    config_.batch_size = which.batch_size;
    config_.global_batch_size = which.global_batch_size;
    config_.seed = 5;
    config_.deterministic = deterministic;
    config_.optimizer = {UpdateRule::nesterov, 1e-3, 0.9};
    initialize(model_, config_.seed, start_);
  }

  const Model& model() const { return fused_; }

  // This returns what the steps add to the model's tensors, followed by the last loss.
  std::vector<float> on_reference(RoundingReference* rounding = nullptr) const {
    const auto backend = make_reference_backend();
    const auto alone = make_single_worker_exchange();
    const train::Workload work{config_,
                               rounding != nullptr ? fused_ : model_,
                               *backend,
                               data_,
                               data_.common_shape.value_or(ImageShape()),
                               1,
                               train::kCpuProfile};
    train::Plans plans = work.make_plans({});
    if (rounding != nullptr) rounding->follow(plans);
    return train(*train::make_cpu_worker(work, *backend, std::move(plans), *alone), work, *alone);
  }

  std::vector<float> on_gpu(const GpuRun& how) const {
    std::vector<float> change;
    with_gpu_worker(how,
                    [&](train::Worker& worker, const train::Workload& work, Exchange& exchange) {
                      if (how.precision == Precision::fp16) worker.loss_scale = LossScale{8};
                      setenv("GPU_DOUBLE_FAULT", how.fault, 1);
                      change = train(worker, work, exchange);
                      unsetenv("GPU_DOUBLE_FAULT");
                    });
    return change;
  }

  void with_gpu_worker(
      const GpuRun& how,
      const std::function<void(train::Worker&, const train::Workload&, Exchange&)>& use) const {
    const auto alone = make_single_worker_exchange();
    Exchange& exchange = how.is_alone ? *alone : job_exchange();
    const auto device = open_device(how.precision, config_.deterministic, job_exchange().rank());
    train::Communicator communicator(
        *device, exchange, std::chrono::minutes(9), [&](Exchange::Seconds timeout) {
          const std::string id =
              broadcast_text_from_chief(exchange, exchange.is_chief() ? make_nccl_id() : "");
          return make_nccl_reducer(device->stream(),
                                   {id, exchange.rank(), exchange.size(), timeout},
                                   {cuda::narrow_to_bf16, cuda::add_bf16, cuda::widen_from_bf16});
        });
    config::RunConfig config = config_;
    config.records_steps = how.recorder == nullptr;
    const train::Workload work{config,
                               fused_,
                               *device,
                               data_,
                               data_.common_shape.value_or(ImageShape()),
                               exchange.size(),
                               train::kGpuProfile};
    train::Plans plans = work.make_plans({});
    if (how.has_candidates) {
      const Choices choices =
          choose_candidates({fused_, *device, config.batch_size, Mode::training, false});
      CHECK_NONE(choices.faults);
      plans.at({Mode::training, config.batch_size}) = make_plan(
          fused_, *device, config.batch_size, Mode::training, choices.graph, Ports::reused);
    }
    if (how.recorder != nullptr) how.recorder->record(*device, plans);
    use(*train::make_gpu_worker(work, *device, communicator, std::move(plans), exchange), work,
        exchange);
  }

  void load_start(train::Worker& worker) const {
    worker.load([&](std::span<float> state) { std::ranges::copy(start_, state.begin()); });
  }

 private:
  std::vector<float> train(train::Worker& worker, const train::Workload& work,
                           Exchange& exchange) const {
    load_start(worker);
    const auto stepper =
        train::make_lockstep(worker, exchange, {steps_, [](const Position&) { return 0.002; }});
    train::StepResult outcome;
    for (Position at; at.step < steps_; at = work.epochs().after(at)) {
      outcome = stepper->step(at).result;
      REQUIRE(outcome.is_finite);
    }
    std::vector<float> change(worker.state().begin(), worker.state().begin() + model_.size);
    for (Index i = 0; i < model_.size; ++i) change[i] -= start_[i];
    change.push_back(static_cast<float>(outcome.score.loss + worker.decay_loss()));
    return change;
  }

  config::RunConfig config_;
  Index steps_;
  Model model_;
  Model fused_;
  Data data_;
  std::vector<float> start_;
};

// A later batch norm cancels most or all of a bias's gradient, but not its rounding. So a bias is
// also measured by its weight.
double update_size(const Model& model, const Node& node, Index tensor,
                   std::span<const float> update) {
  const Parameter& own = model.tensors[tensor];
  const Parameter& weight = model.tensors[node.parameters[0]];
  const double like_the_weight =
      norm(part(update, weight.range())) *
      std::sqrt(static_cast<double>(own.size()) / static_cast<double>(weight.size()));
  const bool is_weights_bias = own.is_learned() && &own != &weight;
  return std::max(norm(part(update, own.range())), is_weights_bias ? like_the_weight : 0);
}

// This names each layer's output and each tensor's update that strays from the rounding reference.
std::vector<std::string> half_precision_mismatches(const Run& run, GpuRun how) {
  const double tolerance = how.precision == Precision::bf16 ? 0.02 : 0.003;
  RoundingReference reference(run.model(), how.precision);
  how.is_alone = true;
  how.recorder = &reference;
  const std::vector<float> got = run.on_gpu(how);
  const std::vector<float> expected = run.on_reference(&reference);
  std::map<std::string, double> errors = reference.output_errors();
  REQUIRE(errors.size() > 1);
  errors["the loss"] = std::abs(got.back() / expected.back() - 1);
  for (const Node& node : run.model().nodes) {
    for (const Index tensor : node.parameters) {
      const Parameter& parameter = run.model().tensors[tensor];
      const double rounding = 1e-7 * std::sqrt(parameter.size());
      const double error = distance(part(std::span(got), parameter.range()),
                                    part(std::span(expected), parameter.range()));
      errors[parameter.name] =
          (error - rounding) / update_size(run.model(), node, tensor, expected);
    }
  }
  std::vector<std::string> mismatches;
  for (const auto& [name, error] : errors) {
    if (!(error <= tolerance))
      mismatches.push_back(fmt::format("{} is off by {:.2g}", name, error));
  }
  return mismatches;
}

void check_fp32_steps(const Case& which) {
  const Run run(which, false);
  const std::vector<float> expected = run.on_reference();
  for (const auto& [deterministic, has_candidates] :
       {std::pair(false, false), std::pair(true, true)}) {
    const std::vector<float> got =
        Run(which, deterministic).on_gpu({Precision::fp32, has_candidates});
    CHECK(got.back() == Approx(expected.back()).epsilon(1e-4));
    for (const Parameter& tensor : run.model().tensors) {
      INFO(tensor.name << (deterministic ? ", deterministic" : ""));
      const auto wanted = part(std::span(expected), tensor.range());
      const double rounding = 1e-7 * std::sqrt(tensor.size());
      CHECK(distance(part(std::span(got), tensor.range()), wanted) <=
            2e-3 * norm(wanted) + rounding);
    }
  }
}

// The reference follows one worker. Several must then give the bits that one does.
void check_steps(const Case& which) {
  check_fp32_steps(which);
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    INFO(name_of(precision));
    if (job_exchange().size() > 1) {
      const Run run(which, true);
      CHECK(run.on_gpu({precision, true}) == run.on_gpu({precision, true, true}));
      continue;
    }
    for (const bool has_candidates : {false, true})
      CHECK_NONE(half_precision_mismatches(Run(which, false), {precision, has_candidates}));
  }
}

}  // namespace

// A step has two whole slices and a short one.
TEST_CASE("steps of a residual net on the GPU match the reference") {
  check_steps({"residual", 4, 10, 3});
}

TEST_CASE("steps of a bottleneck net on the GPU match the reference") {
  check_steps({"bottleneck", 4, 10, 2, 16});
}

// The later steps are replayed, so drop path has to find their numbers in the GPU's memory.
TEST_CASE("steps of a net with attention on the GPU match the reference") {
  check_steps({"hybrid", 4, 10, 3});
}

TEST_CASE("a fault of 3% in any direction fails the steps in half precision") {
  const Run run({"bottleneck", 4, 4, 1, 16}, false);
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    for (const char* fault : {"convolution", "wrong-input-gradient", "wrong-weight-gradient"}) {
      INFO(name_of(precision) << ", " << fault);
      CHECK(!half_precision_mismatches(run, {.precision = precision, .fault = fault}).empty());
    }
  }
}

TEST_CASE("a trial step changes neither the state nor the loss scale") {
  const Run run({"residual", 4, 4, 1}, false);
  run.with_gpu_worker({Precision::fp16}, [&](train::Worker& worker, const train::Workload& /*work*/,
                                             Exchange& exchange) {
    run.load_start(worker);
    const std::vector<float> before(worker.state().begin(), worker.state().end());
    for (const int exponent : {8, LossScale::kMaxExponent}) {
      worker.loss_scale = LossScale{exponent};
      train::take_trial_step(worker, exchange, {});
      CHECK(worker.loss_scale->exponent == exponent);
      CHECK(worker.loss_scale->good_steps == 0);
    }
    // The larger scale does overflow, and a real step lowers it.
    CHECK(train::make_lockstep(worker, exchange, {})->step({}).overflowed);
    CHECK(worker.loss_scale->exponent == LossScale::kMaxExponent - 1);
    CHECK(std::ranges::equal(worker.state(), before));
  });
}

// These take too long under the sanitizers. The end-to-end tests run them.
TEST_CASE("steps of lenet on the GPU match the reference", "[.]") {
  check_steps({"lenet", 4, 9, 3});
}
TEST_CASE("steps of small_vgg on the GPU match the reference", "[.]") {
  check_steps({"small_vgg", 8, 16, 1});
}

}  // namespace trainerd
