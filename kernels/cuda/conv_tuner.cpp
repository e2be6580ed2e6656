#include "kernels/cuda/conv_tuner.h"

#include <cmath>

#include "base/checksum.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "kernels/cuda/own/verify.h"
#include "kernels/no_engine.h"

namespace trainerd::inline kernels::cuda {
namespace {

// An EngineTrials holds random operands for one problem, and tries plans on them.
class EngineTrials {
 public:
  EngineTrials(const CudaDevice& device, cudnnHandle_t handle, const ConvProblem& problem)
      : device_(device), handle_(handle), problem_(problem), engines_(problem, {handle}) {
    for (const ConvTensor role : problem.tensors()) {
      const auto [shape, precision] = problem.tensor(role);
      void* tensor = allocate(Nhwc{shape}.bytes(precision));
      fill_with_noise({device.stream(), precision}, {shape}, {-1, 1}, static_cast<Index>(role),
                      tensor);
      operands_[role] = tensor;
      if (role == problem.result()) result_ = tensor;
    }
    operands_.workspace = allocate(problem.workspace_bytes());
  }

  // This returns nothing unless the engine builds, runs and gets its result right.
  std::optional<ConvPlan> checked_plan(Index engine, std::string_view serialized = {}) {
    if (engine < 0 || engine >= engines_.size()) return std::nullopt;
    std::optional<ConvPlan> plan = engines_.restored_plan(engine, serialized);
    if (!plan) plan = engines_.plan(engine);
    return plan && is_right(*plan) ? plan : std::nullopt;
  }

  ConvPlan first_plan() {
    for (Index engine = 0; engine < engines_.size(); ++engine) {
      if (std::optional<ConvPlan> plan = checked_plan(engine)) return *plan;
    }
    refuse();
  }

  ConvPlan fastest_plan() {
    constexpr std::size_t kMostPlans = 8;
    // A fused engine may have to be compiled, which takes a second or two.
    constexpr double kSecondsForFused = 1;
    const Stopwatch stopwatch;
    std::multimap<float, ConvPlan> timed;
    for (Index engine = 0; engine < engines_.size() && timed.size() < kMostPlans; ++engine) {
      const bool is_late = !problem_.is_plain() && stopwatch.seconds() > kSecondsForFused;
      if (!timed.empty() && (engines_.is_fallback(engine) || is_late)) break;
      const std::optional<ConvPlan> plan = engines_.plan(engine);
      if (plan && runs(*plan)) timed.emplace(milliseconds_of(*plan), *plan);
    }
    for (const auto& [milliseconds, plan] : timed) {
      if (is_right(plan)) return plan;
    }
    return first_plan();
  }

 private:
  void* allocate(Index bytes) {
    return buffers_.emplace_back(device_.allocate(bytes)).as<std::byte>().data();
  }

  bool runs(const ConvPlan& plan) const {
    return plan.run(handle_, operands_) == CUDNN_STATUS_SUCCESS;
  }

  float milliseconds_of(const ConvPlan& plan) const {
    constexpr int kTimedRuns = 3;
    return device_.time_laps([&](const Device::Lap& lap) {
      for (int i = 0; i < kTimedRuns; ++i) check(plan.run(handle_, operands_), "run a convolution");
      lap();
    })[0];
  }

  // The result starts as NaNs, so that any element which the plan does not write shows.
  bool is_right(const ConvPlan& plan) {
    if (!problem_.is_plain()) return runs(plan);
    const Queue queue{device_.stream(), problem_.precision};
    const Nhwc layout{problem_.tensor(problem_.result()).shape};
    check(cudaMemsetAsync(result_, 0xFF, layout.bytes(queue.precision), queue.stream),
          "fill memory");
    if (!runs(plan)) return false;
    const bool passes =
        std::isfinite(compare(device_, queue, layout.packs(), result_, result_).expected) &&
        spot_check(device_, queue, problem_, operands_).is_within(tolerance_of(queue.precision));
    has_seen_wrong_ |= !passes;
    return passes;
  }

  [[noreturn]] void refuse() const {
    throw NoEngine("cuDNN has no {}engine {} the convolution {}. Try another --precision",
                   problem_.deterministic ? "deterministic " : "",
                   has_seen_wrong_ ? "that gets right results for" : "for", problem_.name());
  }

  const CudaDevice& device_;
  cudnnHandle_t handle_;
  ConvProblem problem_;
  ConvEngines engines_;
  std::vector<Pages> buffers_;
  ConvOperands operands_;
  void* result_ = nullptr;
  bool has_seen_wrong_ = false;
};

// A file has a checksum, the engine and the serialized plan, with a newline after the first two.
std::string with_checksum(std::string_view text) {
  return fmt::format("{:08x}\n{}", crc32c(bytes_of(text)), text);
}

std::optional<ConvPlan> plan_from(EngineTrials& trials, std::string_view file) {
  const std::string_view text = file.substr(file.find('\n') + 1);
  if (file != with_checksum(text)) return std::nullopt;
  const std::size_t end = text.find('\n');
  return trials.checked_plan(parse_number<Index>(text.substr(0, end)).value_or(-1),
                             text.substr(end + 1));
}

ConvPlan choose_plan(EngineTrials& trials, const ConvProblem& problem, const Path& cache) {
  if (problem.deterministic) return trials.first_plan();
  if (cache.empty()) return trials.fastest_plan();
  const Path file = cache / problem.name();
  if (auto plan = plan_from(trials, read_text_if_readable(file).value_or(""))) return *plan;
  ConvPlan fastest = trials.fastest_plan();
  const std::string text = with_checksum(
      fmt::format("{}\n{}", fastest.engine, problem.is_plain() ? "" : fastest.serialized()));
  try {
    write_atomically(file, text);
  } catch (const Failure&) {
    return fastest;  // The next run just tunes again.
  }
  // A candidate's trial must check the very plan that later runs will restore.
  return problem.is_plain() ? fastest : plan_from(trials, text).value_or(fastest);
}

}  // namespace

ConvTuner::ConvTuner(const CudaDevice& device) : device_(device) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "start");
  handle_.reset(handle);
  check(cudnnSetStream(handle, device.stream()), "set its stream");
}

const ConvPlan& ConvTuner::plan_for(const ConvProblem& problem) {
  const std::string name = problem.name();
  if (const auto known = plans_.find(name); known != plans_.end()) return known->second;
  EngineTrials trials(device_, handle(), problem);
  return plans_.emplace(name, choose_plan(trials, problem, device_.options().cache)).first->second;
}

}  // namespace trainerd::inline kernels::cuda
