// The doubles of the CUDA runtime and NCCL must refuse what the real libraries would.

#include <nccl.h>
#include <filesystem>

#include "comm/nccl/reducer.h"
#include "kernels/cuda/own/kernels.h"
#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {

using namespace cuda;
using gpu_double::last_refusal;

namespace {

// With one rank, only the sends and receives of a bf16 all-reduce launch a kernel of NCCL's.
std::unique_ptr<Reducer> make_lone_bf16_reducer(
    const CudaDevice& device, std::function<bool()> is_given_up = [] { return false; }) {
  return make_nccl_reducer(
      device.stream(), {make_nccl_id(), 0, 1, std::chrono::seconds(9), std::move(is_given_up), 16},
      {narrow_to_bf16, add_bf16, widen_from_bf16});
}

// These are the ranks of one communicator, each with its own card but all in this process.
// They must be destroyed before their buffers, because freeing waits for unfinished collectives.
class NcclRanks {
 public:
  explicit NcclRanks(int size) : communicators_(size) {
    setenv("GPU_DOUBLE_CARDS", "90,90", 1);
    ncclGetUniqueId(&id_);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    for (int rank = 0; rank < size; ++rank) {
      cudaSetDevice(rank);
      streams_.push_back(make_stream());
      ncclCommInitRankConfig(&communicators_[rank], size, id_, rank, &config);
    }
    for (int rank = 0; rank < size; ++rank) settle(rank);
  }
  NcclRanks(NcclRanks&&) = delete;
  ~NcclRanks() {
    abort();
    std::error_code ignored;
    std::filesystem::remove_all(id_.internal, ignored);
  }

  cudaStream_t stream(int rank) const { return streams_[rank].get(); }
  ncclResult_t start_sum(int rank, std::span<float> values) const {
    return ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat32, ncclSum,
                         communicators_[rank], stream(rank));
  }
  ncclResult_t settle(int rank) const {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) ncclCommGetAsyncError(communicators_[rank], &state);
    return state;
  }
  void abort() {
    for (ncclComm_t communicator : std::exchange(communicators_, {})) ncclCommAbort(communicator);
  }

 private:
  ncclUniqueId id_{};
  std::vector<Stream> streams_;
  std::vector<ncclComm_t> communicators_;
};

}  // namespace

TEST_CASE("the runtime double refuses what a capture cannot hold") {
  const auto device = open_device();
  const Pages pages = device->allocate(64);
  std::vector<float> pageable(16);
  const auto recording = [&](const std::function<void()>& work) {
    return message_of<Failure>([&] { device->capture(work); });
  };
  CHECK(recording([&] { device->clear(pages.as<std::byte>()); }) == "nothing was thrown");
  CHECK_SAYS(recording([&] { device->finish(); }), "no synchronizing during a capture");
  CHECK_SAYS(recording([&] { device->is_idle(); }), "no querying");
  CHECK_SAYS(recording([&] { device->allocate(64); }), "no allocating");
  CHECK_SAYS(recording([&] { device->copy(pageable, pages.as<float>()); }), "pageable");
  const auto reducer = make_lone_bf16_reducer(*device);
  CHECK_SAYS(recording([&] { reducer->start({pages.as<float>(), true}); }), "rejoin");
}

TEST_CASE("the runtime double does no work that is not waited for") {
  const auto device = open_device();
  const Pages pinned = device->allocate_pinned(4);
  const Pages remote = device->allocate(4);
  float& value = pinned.as<float>()[0];
  value = 7;
  device->upload(pinned.as<std::byte>(), remote.as<std::byte>());
  device->copy(remote.as<float>(), pinned.as<float>());
  CHECK(value == 7);
  device->finish();
  CHECK(value == 0);  // Nothing has awaited the upload.
}

TEST_CASE("the NCCL double refuses collectives in different orders") {
  const Pages pages = open_device()->allocate(64);
  const NcclRanks ranks(2);
  const auto sum = [&](std::array<std::size_t, 2> counts) {
    for (const int rank : {0, 1}) {
      ranks.start_sum(rank, pages.as<float>().subspan(rank == 0 ? 0 : 8, counts[rank]));
      ranks.settle(rank);
    }
    for (const int rank : {0, 1, 0}) cudaStreamQuery(ranks.stream(rank));
    return ranks.settle(0);
  };
  CHECK(sum({4, 4}) == ncclSuccess);
  CHECK(sum({4, 8}) == ncclInvalidUsage);
  CHECK_SAYS(last_refusal(), "same order");
}

TEST_CASE("the NCCL double allocates at each algorithm's first use") {
  const Pages pages = open_device()->allocate(1 << 20);
  NcclRanks ranks(2);
  const std::size_t at_first = gpu_double::free_bytes();
  const auto bytes_taken_by = [&](std::size_t count) {
    const std::size_t before = gpu_double::free_bytes();
    ranks.start_sum(0, pages.as<float>().first(count));
    CHECK(ranks.settle(0) == ncclSuccess);
    return before - gpu_double::free_bytes();
  };
  CHECK(bytes_taken_by(1) > 0);
  CHECK(bytes_taken_by(2) == 0);
  CHECK(bytes_taken_by(1 << 18) > 0);
  ranks.abort();
  CHECK(gpu_double::free_bytes() == at_first);
}

TEST_CASE("the NCCL double launches nothing for one rank's all-reduce in place") {
  const Pages pages = open_device()->allocate(64);
  const NcclRanks ranks(1);
  CHECK(ranks.start_sum(0, pages.as<float>()) == ncclSuccess);
  CHECK(ranks.settle(0) == ncclSuccess);
  CHECK(ranks.stream(0)->frontier.empty());
}

TEST_CASE("the NCCL double refuses a capture that ends before the helper thread has launched") {
  const Pages pages = open_device()->allocate(64);
  NcclRanks ranks(2);
  cudaStreamBeginCapture(ranks.stream(0), cudaStreamCaptureModeThreadLocal);
  CHECK(ranks.start_sum(0, pages.as<float>()) == ncclInProgress);
  cudaGraph_t graph = nullptr;
  cudaStreamEndCapture(ranks.stream(0), &graph);
  cudaGraphDestroy(graph);
  last_refusal().clear();
  ranks.abort();
  CHECK_SAYS(last_refusal(), "a capture lasts until NCCL has launched");
}

TEST_CASE("a lost worker ends a capture only after NCCL has launched into it") {
  const auto device = open_device();
  const Pages pages = device->allocate(64);
  bool is_lost = false;
  const auto reducer = make_lone_bf16_reducer(*device, [&] { return is_lost; });
  is_lost = true;
  const auto start = [&] { reducer->start({pages.as<float>(), true}); };
  CHECK_SAYS(message_of<ReducerFailure>([&] { device->capture(start); }), "a worker was lost");
  last_refusal().clear();
  reducer->abort();
  CHECK(last_refusal().empty());
}

}  // namespace trainerd
