#pragma once

// The GPU that the doubles share. It is as unhelpful as the documents allow: the host cannot touch
// its memory, and work is done only when it is waited for, and then only what it is ordered after.
//
// Variables: GPU_DOUBLE_CARDS (capabilities, such as "90,90"), GPU_DOUBLE_DRIVER, GPU_DOUBLE_CUDNN,
// GPU_DOUBLE_CUDNNS_CUDA, GPU_DOUBLE_MEMORY (bytes), GPU_DOUBLE_FAULT, GPU_DOUBLE_DRY and
// GPU_DOUBLE_TRACE.

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace gpu_double {

std::string setting(const char* name, const std::string& fallback = "");
// GPU_DOUBLE_FAULT may list several faults, with commas between them.
bool has_fault(const std::string& fault);
void trace(const std::string& event);

// Says which contract was broken, on standard error and in `last_refusal`.
std::string& last_refusal();
void complain(const std::string& contract);
template <class Status>
Status refuse(Status status, const std::string& contract) {
  complain(contract);
  return status;
}

// After a kernel has failed, every allocation and every wait returns this error.
cudaError_t& sticky_error();

// The cards that CUDA_VISIBLE_DEVICES leaves, by their place in GPU_DOUBLE_CARDS.
std::vector<int> visible_cards();
int& current_card();

// Memory.
enum class Place { device, pinned, pageable };
Place place_of(const void* address);
void* allocate(Place place, std::size_t bytes);  // Null when the card is full.
bool release(Place place, void* block);
std::size_t free_bytes();
std::size_t total_bytes();
void open_device_memory(bool is_open);

struct Access {
  const void* start;
  std::size_t bytes;
  std::size_t alignment;
  int passes = 1;
};
// Complains unless each is aligned and lies within one block of device memory.
bool are_sound(const std::vector<Access>& accesses, const std::string& user);

// Work.
struct Tally {
  std::int64_t launches = 0;
  std::int64_t bytes = 0;
};
Tally& tally();  // Of the kernels that have run.
bool& is_dry();  // Then work is only counted.
double& clock_milliseconds();

struct Work;
using Frontier = std::vector<std::shared_ptr<Work>>;
struct Work {
  std::function<bool()> attempt;  // False while it has to wait for another process.
  const void* owner = nullptr;
  Frontier after{};
};

void enqueue(cudaStream_t stream, Work work);
void enqueue_kernel(cudaStream_t stream, const std::vector<Access>& accesses, double milliseconds,
                    std::function<void()> compute);
cudaError_t launch(const cudaLaunchConfig_t& config, const std::vector<Access>& accesses,
                   const std::function<void()>& thread);

// Does what can be done of the work. False if some has to wait.
bool advance(const Frontier& frontier);
void complete(const Frontier& frontier);
bool any_graph_has_work_of(const void* owner);

struct Capture {
  std::vector<cudaStream_t> streams;  // The one that began it comes first.
  Frontier works;
  bool is_invalid = false;
};

// Between floats and any type of tensor.
std::size_t size_of(cudaDataType_t type);
std::vector<float> read_values(const void* data, cudaDataType_t type, std::size_t count);
void write_values(const std::vector<float>& values, cudaDataType_t type, void* data);
void truncate_to_tf32(std::vector<float>& values);

}  // namespace gpu_double

struct CUstream_st {
  gpu_double::Frontier frontier;
  gpu_double::Frontier frontier_before_capture;
  std::shared_ptr<gpu_double::Capture> capture;
};
