#include "comm/nccl/reducer.h"

#include <nccl.h>

#include <cstdlib>
#include <future>
#include <utility>

#include "base/wait.h"

namespace trainerd::inline comm {
namespace {

constexpr const char* kAdvice =
    "NCCL_DEBUG=INFO shows its route. Try NCCL_P2P_DISABLE=1 within a host, NCCL_SOCKET_IFNAME "
    "between hosts, or --gpu_exchange=host";

void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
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
    if (options_.max_bf16_values == 0) return;
    const Index bytes =
        2 * options_.size * share_of(options_.max_bf16_values) * Index{sizeof(std::uint16_t)};
    narrow_ = owned(cudaFree, [&](void** memory) { return cudaMalloc(memory, bytes); });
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
    probe_ = owned(cudaFree, [](void** memory) { return cudaMalloc(memory, sizeof(float)); });
    const std::span<float> value(static_cast<float*>(probe_.get()), 1);
    float count = 1;
    check_cuda(cudaMemcpyAsync(value.data(), &count, sizeof count, cudaMemcpyDefault, work_));
    start({value});
    join();
    const bool has_ended = poll_until(options_.timeout, [&] {
      check();
      return cudaStreamQuery(work_) != cudaErrorNotReady;
    });
    if (!has_ended) fail("finish a test all-reduce", timeout_text());
    check_cuda(cudaMemcpyAsync(&count, value.data(), sizeof count, cudaMemcpyDefault, work_));
    check_cuda(cudaStreamSynchronize(work_));
    if (count == static_cast<float>(options_.size)) return;
    fail("do a test all-reduce",
         fmt::format("the sum should be {}, but is {}", options_.size, count));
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

  void check() const override { has_call_finished("finish an all-reduce"); }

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
  Index share_of(Index values) const { return round_up(ceil_div(values, options_.size), 16); }

  // NCCL's own sum of bf16 would round after every addition.
  void sum_as_bf16(std::span<float> values) {
    ensure(std::ssize(values) <= options_.max_bf16_values, "there is room to narrow a bucket");
    const Index share = share_of(std::ssize(values));
    const std::span whole(static_cast<std::uint16_t*>(narrow_.get()), options_.size * share);
    const std::span terms(whole.data() + whole.size(), whole.size());
    const std::span own = whole.subspan(options_.rank * share, share);
    cudaStream_t stream = stream_.get();
    bf16_.narrow(stream, values, whole);
    // ncclGroupEnd reports the errors of all calls in the group.
    ncclGroupStart();
    for (int peer = 0; peer < options_.size; ++peer) {
      ncclSend(&whole[peer * share], share, ncclBfloat16, peer, communicator_, stream);
      ncclRecv(&terms[peer * share], share, ncclBfloat16, peer, communicator_, stream);
    }
    wait_for_call(ncclGroupEnd(), "start an all-reduce");
    bf16_.add(stream, terms, own);
    wait_for_call(
        ncclAllGather(own.data(), whole.data(), share, ncclBfloat16, communicator_, stream),
        "start an all-reduce");
    bf16_.widen(stream, whole, values);
  }

  void make_wait(cudaStream_t first, cudaStream_t then) const {
    check_cuda(cudaEventRecord(event_.get(), first));
    check_cuda(cudaStreamWaitEvent(then, event_.get()));
  }

  // Until a non-blocking call has finished, its kernel may not even be in the stream.
  void wait_for_call(ncclResult_t result, const char* action) const {
    if (result != ncclSuccess && result != ncclInProgress) fail(action, describe(result));
    if (!poll_until(options_.timeout, [&] { return has_call_finished(action); }))
      fail(action, timeout_text());
  }

  bool has_call_finished(const char* action) const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(communicator_, &state);
    if (asked != ncclSuccess) state = asked;
    if (state != ncclSuccess && state != ncclInProgress) fail(action, describe(state));
    if (options_.is_given_up())
      throw ReducerFailure("NCCL could not {}: a worker was lost", action);
    return state == ncclSuccess;
  }

  std::string describe(ncclResult_t result) const {
    return fmt::format("{} {}", ncclGetErrorString(result), ncclGetLastError(communicator_));
  }
  std::string timeout_text() const {
    return fmt::format("timed out after {:.3g} s", options_.timeout.count());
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
  // Freeing these waits for the GPU, so it must come after the abort.
  std::shared_ptr<void> probe_;
  std::shared_ptr<void> narrow_;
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
  return reducer;
}

}  // namespace trainerd::inline comm
