#include "comm/nccl/reducer.h"

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/wait.h"

namespace trainerd::inline comm {
namespace {

constexpr const char* kAdvice =
    "NCCL_DEBUG=INFO shows its route. Try NCCL_P2P_DISABLE=1 within a host, NCCL_SOCKET_IFNAME "
    "between hosts, or --gpu_exchange=host";

[[noreturn]] void fail_for_lack_of_memory(std::string_view reason) {
  throw ReducerOutOfMemory(
      "NCCL ran out of GPU memory ({}). See nvidia-smi for what else is using the GPU", reason);
}

// NCCL has no result code for a full GPU, so only the text of its last error tells.
bool is_lack_of_memory(ncclResult_t result, std::string_view text) {
  const auto says = [&](const char* words) { return text.find(words) != text.npos; };
  return result == ncclUnhandledCudaError &&
         (says("out of memory") || says("Failed to CUDA malloc") || says("Failed to CUDA calloc"));
}

void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) fail_for_lack_of_memory(cudaGetErrorString(status));
  throw Failure("a CUDA call for an all-reduce failed: {}", cudaGetErrorString(status));
}

template <class Handle, class Create>
std::shared_ptr<Handle> owned(cudaError_t (*destroy)(Handle*), const Create& create) {
  Handle* handle = nullptr;
  check_cuda(create(&handle));
  return {handle, destroy};
}

// At normal priority an all-reduce would wait behind the backward pass that it should overlap.
std::shared_ptr<CUstream_st> make_high_priority_stream() {
  int least = 0;
  int greatest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  return owned(cudaStreamDestroy, [&](cudaStream_t* stream) {
    return cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, greatest);
  });
}

// The communicator is non-blocking, because only that kind can be aborted while it hangs.
class NcclReducer final : public Reducer {
 public:
  NcclReducer(cudaStream_t work, ReducerOptions options, Bf16Kernels bf16)
      : work_(work), options_(std::move(options)), bf16_(bf16) {
    const Index bf16_bytes =
        2 * options_.size * share_of(options_.max_bf16_values) * Index{sizeof(std::uint16_t)};
    const Index bytes = std::max({kFloatBytes, options_.max_bucket_bytes, bf16_bytes});
    scratch_ = owned(cudaFree, [&](void** memory) { return cudaMalloc(memory, bytes); });
    check_cuda(cudaMemsetAsync(scratch_.get(), 0, bytes, work_));
  }
  NcclReducer(NcclReducer&&) = delete;
  // An orderly close would wait for the other workers, and nothing of value is in flight.
  ~NcclReducer() override { abort(); }

  void connect() {
    ncclUniqueId id{};
    options_.id.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    wait_for_call(ncclCommInitRankConfig(&communicator_, options_.size, id, options_.rank, &config),
                  "connect");
  }

  // A blocked route between two GPUs shows only when data moves, so connecting is not test enough.
  void self_test() {
    const std::span<float> value = scratch<float>(1);
    float count = 1;
    check_cuda(cudaMemcpyAsync(value.data(), &count, sizeof count, cudaMemcpyDefault, work_));
    start({value});
    wait_for_gpu("finish a test all-reduce");
    check_cuda(cudaMemcpyAsync(&count, value.data(), sizeof count, cudaMemcpyDefault, work_));
    check_cuda(cudaStreamSynchronize(work_));
    if (count == static_cast<float>(options_.size)) return;
    fail("do a test all-reduce",
         fmt::format("the sum should be {}, but is {}", options_.size, count));
  }

  // NCCL picks an algorithm by a collective's kind and size, and connects each algorithm at its
  // first use. That allocates GPU memory and waits for the peers, so it must happen before free
  // memory is read and outside any capture.
  void warm_up() {
    const auto at_each_size = [&](Index max_count, const auto& start_one) {
      for (Index count = 1; count < 2 * max_count; count *= 2) {
        start_one(std::min(count, max_count));
        wait_for_gpu("finish a warm-up all-reduce");
      }
    };
    at_each_size(options_.max_bucket_bytes / kFloatBytes,
                 [&](Index count) { start({scratch<float>(count)}); });
    at_each_size(options_.max_bucket_bytes / Index{sizeof(std::int64_t)},
                 [&](Index count) { start({scratch<std::int64_t>(count)}); });
    at_each_size(options_.max_bf16_values, [&](Index count) {
      const Bf16Buffers buffers = bf16_buffers(count);
      all_to_all(buffers);
      all_gather(buffers);
    });
  }

  void start(const AllReduce& bucket) override {
    make_wait(work_, stream_.get());
    if (bucket.travels_as_bf16) return sum_as_bf16(std::get<std::span<float>>(bucket.values));
    std::visit(
        [&](auto values) {
          const bool floats = std::is_same_v<decltype(values), std::span<float>>;
          wait_for_call(ncclAllReduce(values.data(), values.data(), values.size(),
                                      floats ? ncclFloat32 : ncclInt64, ncclSum, communicator_,
                                      stream_.get()),
                        "start an all-reduce");
        },
        bucket.values);
  }

  void join() override { make_wait(stream_.get(), work_); }
  bool is_capturable() const override { return true; }

  void check() const override {
    has_call_finished("finish an all-reduce");
    check_workers("finish an all-reduce");
  }

  void abort() noexcept override {
    if (communicator_ == nullptr) return;
    // An abort can hang too, and then only the end of the process frees the GPU.
    std::promise<void> aborted;
    const std::jthread watchdog([this, done = aborted.get_future()] {
      if (done.wait_for(options_.timeout) == std::future_status::ready) return;
      fmt::print(stderr,
                 "trainerd: error: NCCL hangs on rank {}, even when told to abort. The last "
                 "checkpoint is kept\n",
                 options_.rank);
      std::_Exit(static_cast<int>(ExitStatus::failed));
    });
    ncclCommAbort(std::exchange(communicator_, nullptr));
    aborted.set_value();
  }

 private:
  // Each rank adds up one share of a bf16 bucket.
  struct Bf16Buffers {
    std::span<std::uint16_t> whole;  // It holds the bucket, padded to equal shares.
    std::span<std::uint16_t> terms;  // It holds every rank's values for this rank's share.
    std::span<std::uint16_t> own;    // This is this rank's share of `whole`.
  };

  template <class T>
  std::span<T> scratch(Index count) const {
    return {static_cast<T*>(scratch_.get()), static_cast<std::size_t>(count)};
  }

  Index share_of(Index values) const { return round_up(ceil_div(values, options_.size), 16); }

  Bf16Buffers bf16_buffers(Index values) const {
    ensure(values <= options_.max_bf16_values, "there is room to narrow a bucket");
    const Index share = share_of(values);
    const Index padded = options_.size * share;
    const std::span both = scratch<std::uint16_t>(2 * padded);
    return {both.first(padded), both.last(padded), both.subspan(options_.rank * share, share)};
  }

  // NCCL's own sum of bf16 would round after every addition.
  void sum_as_bf16(std::span<float> values) {
    const Bf16Buffers buffers = bf16_buffers(std::ssize(values));
    bf16_.narrow(stream_.get(), values, buffers.whole);
    all_to_all(buffers);
    bf16_.add(stream_.get(), buffers.terms, buffers.own);
    all_gather(buffers);
    bf16_.widen(stream_.get(), buffers.whole, values);
  }

  void all_to_all(const Bf16Buffers& buffers) {
    const std::size_t share = buffers.own.size();
    cudaStream_t stream = stream_.get();
    // ncclGroupEnd reports the errors of all calls in the group.
    ncclGroupStart();
    for (int peer = 0; peer < options_.size; ++peer) {
      ncclSend(&buffers.whole[peer * share], share, ncclBfloat16, peer, communicator_, stream);
      ncclRecv(&buffers.terms[peer * share], share, ncclBfloat16, peer, communicator_, stream);
    }
    wait_for_call(ncclGroupEnd(), "start an all-reduce");
  }

  void all_gather(const Bf16Buffers& buffers) {
    wait_for_call(ncclAllGather(buffers.own.data(), buffers.whole.data(), buffers.own.size(),
                                ncclBfloat16, communicator_, stream_.get()),
                  "start an all-reduce");
  }

  void make_wait(cudaStream_t first, cudaStream_t then) const {
    check_cuda(cudaEventRecord(event_.get(), first));
    check_cuda(cudaStreamWaitEvent(then, event_.get()));
  }

  void wait_for_gpu(const char* action) {
    join();
    const bool has_ended = poll_until(options_.timeout, [&] {
      check();
      return cudaStreamQuery(work_) != cudaErrorNotReady;
    });
    if (!has_ended) fail(action, timeout_text());
  }

  // Until a non-blocking call has finished, NCCL's helper thread may still be launching its kernel.
  // An exception would end a capture under that thread, which then leaks a reference that the abort
  // waits for. So in a capture, a lost worker counts only once the call has finished. The call does
  // not wait for that worker, because the warm-up has connected everything.
  void wait_for_call(ncclResult_t result, const char* action) const {
    if (result != ncclSuccess && result != ncclInProgress) fail(action, result);
    const bool may_give_up = !is_capturing();
    const bool has_finished = poll_until(options_.timeout, [&] {
      if (has_call_finished(action)) return true;
      if (may_give_up) check_workers(action);
      return false;
    });
    check_workers(action);
    if (!has_finished) fail(action, timeout_text());
  }

  bool is_capturing() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check_cuda(cudaStreamIsCapturing(work_, &status));
    return status != cudaStreamCaptureStatusNone;
  }

  bool has_call_finished(const char* action) const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(communicator_, &state);
    if (asked != ncclSuccess) state = asked;
    if (state != ncclSuccess && state != ncclInProgress) fail(action, state);
    return state == ncclSuccess;
  }

  void check_workers(const char* action) const {
    if (options_.is_given_up())
      throw ReducerFailure("NCCL could not {}: a worker was lost", action);
  }

  std::string timeout_text() const {
    return fmt::format("timed out after {:.3g} s", options_.timeout.count());
  }
  [[noreturn]] void fail(const char* action, ncclResult_t result) const {
    const std::string detail = ncclGetLastError(communicator_);
    if (is_lack_of_memory(result, detail)) fail_for_lack_of_memory(detail);
    fail(action, fmt::format("{} {}", ncclGetErrorString(result), detail));
  }
  [[noreturn]] static void fail(const char* action, const std::string& reason) {
    throw ReducerFailure("NCCL could not {}: {}. {}", action, reason, kAdvice);
  }

  cudaStream_t work_;
  ReducerOptions options_;
  Bf16Kernels bf16_;
  std::shared_ptr<CUstream_st> stream_ = make_high_priority_stream();
  std::shared_ptr<CUevent_st> event_ = owned(cudaEventDestroy, [](cudaEvent_t* event) {
    return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
  });
  // The warm-up and bf16 buckets use this. It is kept even without them, so that the next reducer
  // fits where this one was. Freeing it waits for the GPU, so that must come after the abort.
  std::shared_ptr<void> scratch_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::string make_nccl_id() {
  ncclUniqueId id{};
  const ncclResult_t result = ncclGetUniqueId(&id);
  if (result == ncclSuccess) return {id.internal, sizeof id.internal};
  throw ReducerFailure("NCCL could not start: {}. {}", ncclGetErrorString(result), kAdvice);
}

std::unique_ptr<Reducer> make_nccl_reducer(cudaStream_t work, const ReducerOptions& options,
                                           Bf16Kernels bf16) {
  auto reducer = std::make_unique<NcclReducer>(work, options, bf16);
  reducer->connect();
  reducer->self_test();
  reducer->warm_up();
  return reducer;
}

}  // namespace trainerd::inline comm
