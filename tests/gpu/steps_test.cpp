// Whole steps through the GPU's host code and the doubles, against the reference on one worker.
// Under mpirun the GPU's side has a worker for each rank, joined by NCCL.

#include "comm/collectives.h"
#include "comm/nccl/reducer.h"
#include "daemon/launch/launcher.h"
#include "daemon/train/engine.h"
#include "daemon/train/gpu/worker.h"
#include "data/loading/synthetic.h"
#include "kernels/check/numbers.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/reference/backend.h"
#include "models/graph/builder.h"
#include "models/graph/model.h"
#include "models/plan/plan.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr Index kClasses = 10;
constexpr Index kSide = 8;

Exchange& job_exchange() {
  static const std::unique_ptr<Exchange> exchange = [] {
    std::unique_ptr<Exchange> ranks = launch::Launcher::detect().join_mpi();
    return ranks ? std::move(ranks) : make_single_worker_exchange();
  }();
  return *exchange;
}

// Two blocks whose inputs have two readers, a branch, dropout, and channels off the pack's width.
Model build_residual(const std::string& name, const ModelOptions& options) {
  ModelBuilder net(name, options);
  const auto unit = [&](const std::string& layer, Value x, Index filters, Index stride = 1) {
    const Conv conv{.filters = filters, .window = net.window(x, {3, 3, stride})};
    return net.batch_norm(layer + ".bn", net.conv(layer, x, conv, {}));
  };
  Value x = net.relu(unit("stem", kImages, 12));
  for (const std::string block : {"a", "b", "c"}) {
    x = net.relu(net.add(unit(block + "2", net.relu(unit(block + "1", x, 8)), 12), x));
  }
  x = net.concat({net.relu(unit("down", x, 16, 2)), net.max_pool(x, {3, 3, 2})});
  return net.finish(net.dense("fc", net.dropout(net.global_average(x), {0.25F}), kClasses, {}));
}

// An inverted residual with a gate, and then a transformer block with tokens and resized positions.
Model build_hybrid(const std::string& name, const ModelOptions& options) {
  constexpr Index kWidth = 12;
  ModelBuilder net(name, options);
  const auto activate = [&](Activation::Kind kind, Value x) {
    return net.apply(Activation{kind}, {x});
  };
  const auto conv = [&](const char* layer, Value x, Index filters, WindowShape window,
                        Index groups) {
    return net.conv(layer, x, {filters, net.window(x, window), groups, true}, {});
  };
  const auto learned = [&](const char* layer, Shape shape) {
    return net.learned(layer, {shape.sample_size()}, {shape}, {Init::Kind::normal, 0.5});
  };
  const auto dense = [&](const char* layer, Value x, Index units) {
    return net.apply(layer, TokenDense{units}, {x});
  };
  Value x = conv("stem", kImages, 16, {3, 3}, 1);
  x = activate(Activation::Kind::silu,
               net.batch_norm("bn", conv("depthwise", x, 16, {3, 3, 2}, 16)));
  const Value gate = conv("gate", net.apply(Mean{}, {x}), 16, {1, 1}, 1);
  x = net.apply(Multiply{}, {x, activate(Activation::Kind::sigmoid, gate)});
  x = conv("project", conv("grouped", x, 16, {3, 3}, 4), kWidth, {1, 1}, 1);
  const Shape grid = net.shape(x);
  x = net.add(x, net.apply(Resize{grid.h, grid.w}, {learned("positions", {1, kWidth, 3, 3})}));
  x = net.apply(Reshape{{1, kWidth, grid.pixels(), 1}}, {x});
  x = net.apply(Concat{SampleAxis::rows}, {learned("token", {1, kWidth}), x});
  Value branch = net.apply(Attention{2}, {dense("qkv", net.layer_norm("norm", x), 3 * kWidth)});
  branch = activate(Activation::Kind::gelu, dense("projection", branch, kWidth));
  branch = net.apply(Multiply{}, {branch, learned("scale", {1, kWidth})});
  x = net.add(x, net.apply(DropPath{0.3F}, {branch}));
  return net.finish(net.dense("fc", net.apply(Slice{SampleAxis::rows, {0, 1}}, {x}), kClasses, {}));
}

struct Case {
  const char* model;
  Index batch_size;
  Index global_batch_size;
  Index steps;
};

class Run {
 public:
  Run(const Case& which, bool deterministic) {
    config_.model_spec = zoo_entry("lenet");
    config_.batch_size = which.batch_size;
    config_.global_batch_size = which.global_batch_size;
    config_.seed = 5;
    config_.deterministic = deterministic;
    config_.optimizer = {UpdateRule::nesterov, 1e-3, 0.9};
    steps_ = which.steps;
    const std::string name = which.model;
    const ModelOptions options{{1, 3, kSide, kSide}, kClasses};
    model_ = name == "residual" ? build_residual(name, options)
             : name == "hybrid" ? build_hybrid(name, options)
                                : zoo_entry(name).builder(name, options);
    start_.resize(model_.size);
    initialize(model_, config_.seed, start_);
  }

  const Model& model() const { return model_; }

  // What the steps add to the model's tensors, followed by the last loss.
  std::vector<float> on_reference() const {
    const auto backend = make_reference_backend();
    const auto alone = make_single_worker_exchange();
    const train::Workload work{
        config_,           model_, *backend, data_, data_.common_shape.value_or(ImageShape()), 1,
        train::kCpuProfile};
    return train(*train::make_cpu_worker(work, *backend, work.make_plans({}), *alone), work,
                 *alone);
  }

  std::vector<float> on_gpu(Precision precision) const {
    std::vector<float> change;
    with_gpu_worker(precision, [&](train::Worker& worker, const train::Workload& work) {
      if (precision == Precision::fp16) worker.loss_scale = LossScale{8};
      change = train(worker, work, job_exchange());
    });
    return change;
  }

  void with_gpu_worker(
      Precision precision,
      const std::function<void(train::Worker&, const train::Workload&)>& use) const {
    Exchange& exchange = job_exchange();
    const auto device = open_device(precision, config_.deterministic, exchange.rank());
    train::Communicator communicator(
        *device, exchange, std::chrono::minutes(9), [&](Exchange::Seconds timeout) {
          const std::string id =
              broadcast_text_from_chief(exchange, exchange.is_chief() ? make_nccl_id() : "");
          return make_nccl_reducer(device->stream(),
                                   {id, exchange.rank(), exchange.size(), timeout},
                                   {cuda::narrow_to_bf16, cuda::add_bf16, cuda::widen_from_bf16});
        });
    const Model fused = fuse(model_, *device);
    const train::Workload work{config_,
                               fused,
                               *device,
                               data_,
                               data_.common_shape.value_or(ImageShape()),
                               exchange.size(),
                               train::kGpuProfile};
    const auto worker =
        train::make_gpu_worker(work, *device, communicator, work.make_plans({}), exchange);
    use(*worker, work);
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
  Data data_ = make_synthetic_data("mnist", {3, kSide, kSide}, kClasses, 1);
  std::vector<float> start_;
};

void check_steps(const Case& which, double bf16_tolerance, double fp16_tolerance) {
  const Run run(which, false);
  const std::vector<float> expected = run.on_reference();

  for (const bool deterministic : {false, true}) {
    const std::vector<float> got = Run(which, deterministic).on_gpu(Precision::fp32);
    CHECK(got.back() == Approx(expected.back()).epsilon(1e-4));
    for (const Parameter& tensor : run.model().tensors) {
      INFO(tensor.name << (deterministic ? ", deterministic" : ""));
      const auto wanted = part(std::span(expected), tensor.range());
      const double rounding = 1e-7 * std::sqrt(tensor.size());
      CHECK(distance(part(std::span(got), tensor.range()), wanted) <=
            2e-3 * norm(wanted) + rounding);
    }
  }

  // Rounded activations flip ReLUs and maxima, so only the update as a whole is compared. On
  // so few samples PyTorch's autocast strays as far from its own fp32.
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    INFO(name_of(precision));
    const std::vector<float> got = run.on_gpu(precision);
    const Range learned{0, run.model().learned_size};
    const auto wanted = part(std::span(expected), learned);
    CHECK(got.back() == Approx(expected.back()).epsilon(0.02));
    CHECK(distance(part(std::span(got), learned), wanted) / norm(wanted) <
          (precision == Precision::bf16 ? bf16_tolerance : fp16_tolerance));
  }
}

}  // namespace

// Two whole slices and a short one.
TEST_CASE("steps of a residual net on the GPU match the reference") {
  check_steps({"residual", 4, 10, 3}, 0.12, 0.05);
}

// The later steps are replayed, so drop path has to find their numbers in the GPU's memory.
TEST_CASE("steps of a net with attention on the GPU match the reference") {
  check_steps({"hybrid", 4, 10, 3}, 0.03, 0.005);
}

TEST_CASE("a trial step changes neither the state nor the loss scale") {
  const Run run({"residual", 4, 4, 1}, false);
  run.with_gpu_worker(Precision::fp16, [&](train::Worker& worker, const train::Workload& /*work*/) {
    run.load_start(worker);
    const std::vector<float> before(worker.state().begin(), worker.state().end());
    for (const int exponent : {8, LossScale::kMaxExponent}) {
      worker.loss_scale = LossScale{exponent};
      train::take_trial_step(worker, job_exchange(), {});
      CHECK(worker.loss_scale->exponent == exponent);
      CHECK(worker.loss_scale->good_steps == 0);
    }
    // The larger scale does overflow, and a real step lowers it.
    CHECK(train::make_lockstep(worker, job_exchange(), {})->step({}).overflowed);
    CHECK(worker.loss_scale->exponent == LossScale::kMaxExponent - 1);
    CHECK(std::ranges::equal(worker.state(), before));
  });
}

// These take too long under the sanitizers. The end-to-end tests run them.
TEST_CASE("steps of lenet on the GPU match the reference", "[.]") {
  check_steps({"lenet", 4, 9, 3}, 0.08, 0.01);
}
TEST_CASE("steps of small_vgg on the GPU match the reference", "[.]") {
  check_steps({"small_vgg", 8, 16, 1}, 0.5, 0.2);
}

}  // namespace trainerd
