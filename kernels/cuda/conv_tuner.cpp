#include "kernels/cuda/conv_tuner.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline kernels::cuda {
namespace {

constexpr Index kPlansToTime = 8;
constexpr int kTimedRuns = 3;
constexpr std::array kFusionNames{"plain", "bias", "bias+relu"};

const char* name_of(Fusion fusion) { return kFusionNames[static_cast<int>(fusion)]; }

// If the cache cannot be written, the next run just tunes again.
void write_cached(const ConvPlan& plan, const Path& file) {
  try {
    write_atomically(file, fmt::format("{} {}\n", name_of(plan.fusion), plan.candidate));
  } catch (const Failure&) {
    return;
  }
}

}  // namespace

ConvTuner::ConvTuner(cudaStream_t stream, Path cache) : stream_(stream), cache_(std::move(cache)) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "start");
  handle_.reset(handle);
  check(cudnnSetStream(handle, stream), "set its stream");
}

const ConvPlan& ConvTuner::plan_for(const ConvProblem& problem, Fusion wanted, const Run& run) {
  const std::string name = fmt::format("{}-{}", problem.name(), name_of(wanted));
  if (const auto known = plans_.find(name); known != plans_.end()) return known->second;
  const bool uses_cache = !cache_.empty() && !problem.deterministic;
  std::optional<ConvPlan> plan =
      uses_cache ? read_cached(problem, wanted, cache_ / name) : std::nullopt;
  if (!plan || run(*plan) != CUDNN_STATUS_SUCCESS) {
    plan = choose(problem, wanted, run);
    if (uses_cache) write_cached(*plan, cache_ / name);
  }
  return plans_.emplace(name, std::move(*plan)).first->second;
}

ConvPlan ConvTuner::choose(const ConvProblem& problem, Fusion wanted, const Run& run) const {
  std::optional<ConvPlan> best;
  float least = INFINITY;
  for (const Fusion fusion : {wanted, Fusion::none}) {
    const ConvCandidates candidates(problem, fusion, {handle()});
    for (Index i = 0, timed = 0; i < candidates.size() && timed < kPlansToTime; ++i) {
      if (timed > 0 && candidates.is_fallback(i)) break;
      const std::optional<ConvPlan> plan = candidates.plan(i);
      if (!plan || run(*plan) != CUDNN_STATUS_SUCCESS) continue;
      if (problem.deterministic) return *plan;
      ++timed;
      if (const float time = milliseconds_of(*plan, run); time < least) {
        least = time;
        best = plan;
      }
    }
    if (fusion == Fusion::none) break;
  }
  if (best) return *best;
  throw Failure("cuDNN has no {}engine for the convolution {}. Try another --precision",
                problem.deterministic ? "deterministic " : "", problem.name());
}

float ConvTuner::milliseconds_of(const ConvPlan& plan, const Run& run) const {
  const Event start = make_event(cudaEventDefault);
  const Event end = make_event(cudaEventDefault);
  check(cudaEventRecord(start.get(), stream_), "time a convolution");
  for (int i = 0; i < kTimedRuns; ++i) check(run(plan), "run a convolution");
  check(cudaEventRecord(end.get(), stream_), "time a convolution");
  check(cudaEventSynchronize(end.get()), "run a convolution");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time a convolution");
  return milliseconds;
}

std::optional<ConvPlan> ConvTuner::read_cached(const ConvProblem& problem, Fusion wanted,
                                               const Path& file) const {
  const std::vector<std::string> words = split(trim(read_text_if_readable(file).value_or("")), ' ');
  const Index candidate = parse_number<Index>(words.back()).value_or(-1);
  const Fusion fusion = words.front() == name_of(wanted) ? wanted : Fusion::none;
  if (candidate < 0 || words.front() != name_of(fusion)) return std::nullopt;
  const ConvCandidates candidates(problem, fusion, {handle()});
  return candidate < candidates.size() ? candidates.plan(candidate) : std::nullopt;
}

}  // namespace trainerd::inline kernels::cuda
