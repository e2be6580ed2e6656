#include "tests/gpu/doubles/machine.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "tests/gpu/emulator/emulator.h"

namespace gpu_double {
namespace {

// The newest dependency first, so that a side stream runs as early as its events let it.
bool attempt_all(const Frontier& frontier) {
  for (auto at = frontier.rbegin(); at != frontier.rend(); ++at) {
    Work& work = **at;
    if (!work.attempt) continue;
    if (!attempt_all(work.after) || !work.attempt()) return false;
    work = {};
  }
  return true;
}

template <class Body>
void with_type(cudaDataType_t type, const Body& body) {
  if (type == CUDA_R_16BF) return body(__nv_bfloat16());
  return type == CUDA_R_16F ? body(__half()) : body(float());
}

}  // namespace

std::string setting(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

bool has_fault(const std::string& fault) {
  std::istringstream faults(setting("GPU_DOUBLE_FAULT"));
  for (std::string one; std::getline(faults, one, ',');) {
    if (one == fault) return true;
  }
  return false;
}

void trace(const std::string& event) {
  if (!setting("GPU_DOUBLE_TRACE").empty()) std::fprintf(stderr, "trace: %s\n", event.c_str());
}

std::string& last_refusal() {
  static std::string text;
  return text;
}

void complain(const std::string& contract) {
  last_refusal() = contract;
  std::fprintf(stderr, "broken contract: %s\n", contract.c_str());
}

cudaError_t& sticky_error() {
  static cudaError_t error = cudaSuccess;
  return error;
}

Tally& tally() {
  static Tally tally;
  return tally;
}

bool& is_dry() {
  static bool is_dry = !setting("GPU_DOUBLE_DRY").empty();
  return is_dry;
}

double& clock_milliseconds() {
  static double now = 0;
  return now;
}

void enqueue(cudaStream_t stream, Work work) {
  work.after = std::move(stream->frontier);
  stream->frontier = {std::make_shared<Work>(std::move(work))};
  if (stream->capture) stream->capture->works.push_back(stream->frontier[0]);
}

void enqueue_kernel(cudaStream_t stream, const std::vector<Access>& accesses, double milliseconds,
                    std::function<void()> compute) {
  std::int64_t bytes = 0;
  for (const Access& access : accesses) bytes += access.bytes * access.passes;
  enqueue(stream, {[=, compute = std::move(compute)] {
            tally() = {tally().launches + 1, tally().bytes + bytes};
            // Of two ways with as many launches, the one that moves fewer bytes is faster.
            clock_milliseconds() += milliseconds + 1e-6 * static_cast<double>(bytes);
            if (!is_dry()) compute();
            return true;
          }});
}

cudaError_t launch(const cudaLaunchConfig_t& config, const std::vector<Access>& accesses,
                   const std::function<void()>& thread) {
  const dim3 blocks = config.gridDim;
  const unsigned threads = config.blockDim.x * config.blockDim.y;
  // A kernel may use 255 registers, and a block has 65,536.
  if (blocks.x == 0 || blocks.y == 0 || blocks.x >= 1U << 31 || blocks.y > 65'535 || threads == 0 ||
      threads > 256 || blocks.z * config.blockDim.z != 1 || config.dynamicSmemBytes > 48 << 10) {
    return refuse(cudaErrorInvalidConfiguration, "a launch is within every card's limits");
  }
  if (config.stream == nullptr) return refuse(cudaErrorInvalidValue, "a launch names its stream");
  if (!are_sound(accesses, "a kernel")) return cudaErrorMisalignedAddress;
  enqueue_kernel(config.stream, accesses, 1, [=] {
    const std::string fault = emulator::run(config, thread);
    if (fault.empty()) return;
    complain(fault);
    sticky_error() = cudaErrorLaunchFailure;
  });
  return cudaSuccess;
}

bool advance(const Frontier& frontier) {
  if (std::ranges::none_of(frontier, [](const auto& work) { return bool(work->attempt); })) {
    return true;
  }
  open_device_memory(true);
  const bool is_done = attempt_all(frontier);
  open_device_memory(false);
  return is_done;
}

void complete(const Frontier& frontier) {
  using namespace std::chrono_literals;
  for (const auto start = std::chrono::steady_clock::now(); !advance(frontier);) {
    std::this_thread::sleep_for(1ms);
    if (std::chrono::steady_clock::now() - start < 60s) continue;
    complain("a wait that may hang has a deadline");
    std::abort();
  }
}

std::size_t size_of(cudaDataType_t type) { return type == CUDA_R_32F ? 4 : 2; }

std::vector<float> read_values(const void* data, cudaDataType_t type, std::size_t count) {
  std::vector<float> values(count);
  with_type(type,
            [&]<class T>(T) { std::copy_n(static_cast<const T*>(data), count, values.data()); });
  return values;
}

void write_values(const std::vector<float>& values, cudaDataType_t type, void* data) {
  with_type(type, [&]<class T>(T) { std::ranges::copy(values, static_cast<T*>(data)); });
}

void truncate_to_tf32(std::vector<float>& values) {
  for (float& value : values)
    value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & ~0x1FFFU);
}

}  // namespace gpu_double
