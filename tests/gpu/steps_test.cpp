// Whole steps through the GPU's host code and the doubles, against the reference on one worker.
// Under mpirun the GPU's side has a worker for each rank, joined by NCCL.

#include "comm/agree.h"
#include "comm/nccl_reducer.h"
#include "daemon/launch/launcher.h"
#include "daemon/worker/device_worker.h"
#include "daemon/worker/host_worker.h"
#include "data/synthetic.h"
#include "kernels/check/numbers.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/reference/backend.h"
#include "models/builder.h"
#include "models/fusion.h"
#include "models/initialize.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr Index kClasses = 10;
constexpr Index kSide = 8;

Exchange& job_exchange() {
  static const std::unique_ptr<Exchange> exchange = [] {
    std::unique_ptr<Exchange> ranks = Launcher::detect().join_mpi();
    return ranks ? std::move(ranks) : make_lone_exchange();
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

struct Case {
  const char* model;
  Index batch_size;
  Index global_batch_size;
  Index steps;
};

class Run {
 public:
  Run(const Case& which, bool deterministic) {
    job_.design = zoo_entry("lenet");
    job_.batch_size = which.batch_size;
    job_.global_batch_size = which.global_batch_size;
    job_.seed = 5;
    job_.deterministic = deterministic;
    job_.optimizer = {UpdateRule::nesterov, 1e-3, 0.9};
    steps_ = which.steps;
    const bool is_ours = which.model == std::string("residual");
    model_ = (is_ours ? build_residual : zoo_entry(which.model).builder)(
        which.model, {{1, 3, kSide, kSide}, kClasses});
    start_.resize(model_.size);
    initialize(model_, job_.seed, start_);
  }

  const Model& model() const { return model_; }

  // What the steps add to the model's tensors, followed by the last loss.
  std::vector<float> on_reference() const {
    const auto backend = make_reference_backend();
    const auto alone = make_lone_exchange();
    const Workload work{job_, model_, *backend, data_, data_.common_shape.value_or(ImageShape()),
                        1,    false};
    return train(*make_host_worker(work, *backend, work.make_plans({}), *alone), work);
  }

  std::vector<float> on_gpu(Precision precision) const {
    Exchange& exchange = job_exchange();
    const auto device = open_device(precision, job_.deterministic, exchange.rank());
    Link link(*device, exchange, std::chrono::minutes(9), [&](Exchange::Seconds timeout) {
      const std::string id = text_from_chief(exchange, exchange.is_chief() ? make_nccl_id() : "");
      return make_nccl_reducer(device->stream(), {id, exchange.rank(), exchange.size(), timeout},
                               {cuda::narrow_to_bf16, cuda::add_bf16, cuda::widen_from_bf16});
    });
    const Model fused = fuse(model_, *device);
    const Workload work{
        job_, fused, *device, data_, data_.common_shape.value_or(ImageShape()), exchange.size(),
        true};
    const auto worker = make_device_worker(work, *device, link, work.make_plans({}), exchange);
    if (precision == Precision::fp16) worker->loss_scale = LossScale{8};
    return train(*worker, work);
  }

 private:
  std::vector<float> train(Worker& worker, const Workload& work) const {
    worker.load([&](std::span<float> state) { std::ranges::copy(start_, state.begin()); });
    Outcome outcome;
    for (Position at; at.step < steps_; at = work.epochs().after(at)) {
      outcome = worker.compute(at);
      REQUIRE(outcome.is_finite);
      worker.commit(at, 0.002);
    }
    std::vector<float> change(worker.state().begin(), worker.state().begin() + model_.size);
    for (Index i = 0; i < model_.size; ++i) change[i] -= start_[i];
    change.push_back(static_cast<float>(outcome.score.loss + worker.decay_loss()));
    return change;
  }

  Job job_;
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
    for (const Tensor& tensor : run.model().tensors) {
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

// These take too long under the sanitizers. The end-to-end tests run them.
TEST_CASE("steps of lenet on the GPU match the reference", "[.]") {
  check_steps({"lenet", 4, 9, 3}, 0.08, 0.01);
}
TEST_CASE("steps of small_vgg on the GPU match the reference", "[.]") {
  check_steps({"small_vgg", 8, 16, 1}, 0.5, 0.2);
}

}  // namespace trainerd
