// The doubles of the CUDA runtime and NCCL must refuse what the real libraries would.

#include <nccl.h>

#include "comm/nccl/reducer.h"
#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {

using namespace cuda;
using gpu_double::last_refusal;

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
  const auto reducer =
      make_nccl_reducer(device->stream(), {make_nccl_id(), 0, 1, std::chrono::seconds(9)}, {});
  CHECK_SAYS(recording([&] { reducer->start({pages.as<float>()}); }), "rejoin");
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
  setenv("GPU_DOUBLE_CARDS", "90,90", 1);
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  std::array<ncclComm_t, 2> ranks{};
  std::array<Stream, 2> streams;
  for (const int rank : {0, 1}) {
    cudaSetDevice(rank);
    streams[rank] = make_stream();
    ncclCommInitRankConfig(&ranks[rank], 2, id, rank, &config);
  }
  const auto settled = [&](int rank) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) ncclCommGetAsyncError(ranks[rank], &state);
    return state;
  };
  const Pages pages = open_device()->allocate(64);
  const auto sum = [&](std::array<std::size_t, 2> counts) {
    for (const int rank : {0, 1}) {
      float* values = &pages.as<float>()[rank == 0 ? 0 : 8];
      settled(rank);
      ncclAllReduce(values, values, counts[rank], ncclFloat32, ncclSum, ranks[rank],
                    streams[rank].get());
      settled(rank);
    }
    for (const int rank : {0, 1, 0}) cudaStreamQuery(streams[rank].get());
    return settled(0);
  };
  CHECK(sum({4, 4}) == ncclSuccess);
  CHECK(sum({4, 8}) == ncclInvalidUsage);
  CHECK_SAYS(last_refusal(), "same order");
  for (ncclComm_t rank : ranks) ncclCommAbort(rank);
  std::filesystem::remove_all(id.internal);
}

}  // namespace trainerd
