// Ranks meet through files in a folder that the unique id names.
//
// GPU_DOUBLE_FAULT may be "hang N" or "error N" for the last rank's Nth kernel, counted from 0 over
// the whole process. With "N+" it is every kernel from there on whose size is not a power of two,
// which spares the warm-up of a new communicator.
//
// GPU_DOUBLE_NCCL is the version. GPU_DOUBLE_NCCL_BUFFERS gives the bytes of device memory that an
// algorithm takes at its first use. With "A,B", all communicators but a process's first take B.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <utility>

#include "tests/gpu/doubles/machine.h"

using namespace gpu_double;
namespace fs = std::filesystem;

namespace {

struct Member {
  fs::path folder;
  int rank;
  int size;
  long rounds = 0;
  bool is_aborted = false;
  ncclResult_t error = ncclSuccess;

  fs::path file(long round, int of) const {
    return folder / (std::to_string(round) + "." + std::to_string(of));
  }

  // Once a rank has posted a round, it has read all of the round before.
  void post(const std::string& message) {
    const fs::path draft = file(-1, rank);
    std::ofstream(draft, std::ios::binary) << message;
    fs::rename(draft, file(rounds, rank));
    if (rounds >= 2) fs::remove(file(rounds - 2, rank));
  }

  std::optional<std::vector<std::string>> collect() {
    for (int other = 0; other < size; ++other) {
      if (!fs::exists(file(rounds, other))) return std::nullopt;
    }
    std::vector<std::string> messages;
    for (int other = 0; other < size; ++other) {
      std::string& message = messages.emplace_back(fs::file_size(file(rounds, other)), '\0');
      std::ifstream(file(rounds, other), std::ios::binary)
          .read(message.data(), std::ssize(message));
    }
    ++rounds;
    return messages;
  }
};

std::string planted_fault(const Member& member, std::size_t bytes) {
  static long kernels = 0;
  const long number = kernels++;
  const std::string fault = setting("GPU_DOUBLE_FAULT");
  const std::size_t gap = fault.find(' ');
  if (gap == std::string::npos || member.rank != member.size - 1) return {};
  const long first = std::stol(fault.substr(gap));
  const bool strikes =
      fault.ends_with('+') ? number >= first && !std::has_single_bit(bytes) : number == first;
  return strikes ? fault.substr(0, gap) : "";
}

template <class T>
void add_up(const std::vector<std::string>& messages, std::size_t count, void* into) {
  std::vector<T> terms(count);
  T* sums = static_cast<T*>(into);
  std::fill_n(sums, count, 0);
  for (const std::string& message : messages) {
    std::memcpy(terms.data(), message.data(), count * sizeof(T));
    for (std::size_t i = 0; i < count; ++i) sums[i] += terms[i];
  }
}

using Messages = std::vector<std::string>;

// Each rank posts `bytes` from `from`, and `finish` makes its result of all ranks' messages.
struct Collective {
  std::string kind;
  const void* from;
  std::size_t bytes;
  void* to;
  std::function<void(const Messages&)> finish;
  std::shared_ptr<Member> member{};
  bool has_begun = false;
  bool hangs = false;

  bool operator()() {
    if (member->is_aborted) {
      std::memset(to, 0x55, bytes);
      return true;
    }
    if (!std::exchange(has_begun, true)) begin();
    auto messages = hangs ? std::nullopt : member->collect();
    if (!messages) return false;
    for (std::string& message : *messages) {
      if (!message.starts_with(heading())) {
        member->error = refuse(ncclInvalidUsage, "all ranks give collectives in the same order");
        hangs = true;
        return false;
      }
      message.erase(0, heading().size());
    }
    finish(*messages);
    return true;
  }

  std::string heading() const { return std::to_string(bytes) + kind; }

  void begin() {
    const std::string fault = planted_fault(*member, bytes);
    hangs = !fault.empty();
    if (fault == "error") member->error = ncclRemoteError;
    if (!hangs) member->post(heading() + std::string(static_cast<const char*>(from), bytes));
  }
};

// The one kind of group that the double knows: a send to each rank and a receive from each, in
// rank order and side by side in memory.
struct Group {
  bool is_open = false;
  bool is_known = true;
  std::vector<const char*> sends;
  std::vector<char*> receives;
  std::size_t share = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;

  template <class Byte>
  ncclResult_t add(std::vector<Byte*>& places, Byte* place, std::size_t count, ncclDataType_t type,
                   int peer, ncclComm_t given, cudaStream_t on) {
    if (comm == nullptr) std::tie(share, comm, stream) = std::tuple(2 * count, given, on);
    is_known &= is_open && type == ncclBfloat16 && share == 2 * count && comm == given &&
                stream == on && peer == std::ssize(places) &&
                (peer == 0 || place == places.back() + share);
    places.push_back(place);
    return ncclSuccess;
  }
};
thread_local Group group;

// Which sizes get which algorithm depends on the machine, so these limits are arbitrary.
enum class Algorithm { tree, ring, nvls, pat, peer_to_peer };
Algorithm all_reduce_algorithm(std::size_t bytes) {
  return bytes < 64 << 10 ? Algorithm::tree : bytes < 12 << 20 ? Algorithm::ring : Algorithm::nvls;
}
Algorithm all_gather_algorithm(std::size_t bytes) {
  return bytes < 64 << 10 ? Algorithm::pat : Algorithm::ring;
}

std::size_t next_buffer_bytes() {
  static bool is_first = true;
  const std::string sizes = setting("GPU_DOUBLE_NCCL_BUFFERS", "1048576");
  return std::stoull(std::exchange(is_first, false) ? sizes : sizes.substr(sizes.find(',') + 1));
}

// Nothing reads these buffers, so the host need not spend memory on filling them.
void* allocate_unfilled(std::size_t bytes) {
  const bool was_dry = std::exchange(is_dry(), true);
  void* block = allocate(Place::device, bytes);
  is_dry() = was_dry;
  return block;
}

}  // namespace

struct ncclComm {
  std::shared_ptr<Member> member;
  // This is what a call left to the helper thread. It returns true once it is through.
  std::function<bool()> unsettled;
  std::shared_ptr<Capture> capture{};  // The last call was made during this capture.
  std::size_t buffer_bytes = next_buffer_bytes();
  std::map<Algorithm, void*> buffers{};
};

namespace {

// NCCL connects an algorithm at its first use. A rank that sends to itself needs no connection.
bool connect_algorithm(ncclComm_t comm, Algorithm algorithm) {
  if (comm->member->size == 1 || comm->buffers.contains(algorithm)) return true;
  if (void* block = allocate_unfilled(comm->buffer_bytes)) {
    comm->buffers[algorithm] = block;
    return true;
  }
  // The result code does not give the cause, and the text depends on which allocator failed.
  comm->member->error = ncclUnhandledCudaError;
  last_refusal() = algorithm == Algorithm::peer_to_peer
                       ? "Failed to CUDA calloc " + std::to_string(comm->buffer_bytes) + " bytes"
                       : "Cuda failure 2 'out of memory'";
  return false;
}

// The helper thread counts a reference for the graph before it hands that reference over. If the
// capture has ended by then, nothing ever drops the reference, and an abort waits for it.
bool has_lost_its_capture(ncclComm_t comm) {
  if (!comm->unsettled || !comm->capture || !comm->capture->streams.empty()) return false;
  return refuse(true, "a capture lasts until NCCL has launched into it, or the abort hangs");
}

// With one rank, a collective is a copy that the calling thread queues, and in place it is nothing.
ncclResult_t take_one_rank_shortcut(const Collective& collective, cudaStream_t stream) {
  if (collective.from == collective.to) return ncclSuccess;
  const cudaError_t status =
      cudaMemcpyAsync(collective.to, collective.from, collective.bytes, cudaMemcpyDefault, stream);
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t give(Collective collective, Algorithm algorithm, std::size_t result_bytes,
                  std::size_t alignment, ncclComm_t comm, cudaStream_t stream) {
  if (comm->unsettled) return refuse(ncclInvalidArgument, "a call has settled before the next");
  if (!are_sound({{collective.from, collective.bytes, alignment},
                  {collective.to, result_bytes, alignment}},
                 "NCCL")) {
    return ncclInvalidArgument;
  }
  if (comm->member->size == 1 && algorithm != Algorithm::peer_to_peer)
    return take_one_rank_shortcut(collective, stream);
  collective.member = comm->member;
  comm->capture = stream->capture;
  comm->unsettled = [=, polls = 0]() mutable {
    if (++polls < 2) return false;
    if (has_lost_its_capture(comm)) {
      comm->member->error = ncclUnhandledCudaError;
    } else if (connect_algorithm(comm, algorithm)) {
      if (comm->capture) trace("NCCL kernel captured");
      collective.kind += comm->capture ? "!" : ".";
      enqueue(stream, {collective, comm});
    }
    return true;
  };
  return ncclInProgress;
}

// Puts `bytes` of each message, from `offset` on, side by side.
auto joiner(void* to, std::size_t offset, std::size_t bytes) {
  return [=](const Messages& messages) {
    for (std::size_t i = 0; i < messages.size(); ++i)
      messages[i].copy(static_cast<char*>(to) + i * bytes, bytes, offset);
  };
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ncclResult_t ncclGetVersion(int* version) {
  *version = std::stoi(setting("GPU_DOUBLE_NCCL", std::to_string(NCCL_VERSION_CODE)));
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclUnhandledCudaError) return "unhandled cuda error";
  return result == ncclRemoteError ? "remote error" : "invalid usage";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_refusal().c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string pattern = fs::temp_directory_path() / "nccl-XXXXXX";
  *id = {};
  pattern.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const auto member = std::make_shared<Member>(Member{id.internal, rank, size});
  if (config->blocking != 0) return refuse(ncclInvalidUsage, "a communicator can be aborted");
  if (!fs::create_directory(member->file(-2, rank))) {
    return refuse(ncclInvalidUsage, "an id is used once");
  }
  trace("connected");
  const std::string card = std::to_string(current_card());
  member->post(card);
  *comm = new ncclComm{member, [=] {
                         const auto cards = member->collect();
                         if (cards && std::ranges::count(*cards, card) > 1) {
                           member->error = refuse(ncclInvalidUsage, "ranks have their own cards");
                         }
                         return cards.has_value();
                       }};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->unsettled && comm->unsettled()) comm->unsettled = nullptr;
  *state = comm->unsettled ? ncclInProgress : comm->member->error;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const bool floats = type == ncclFloat32;
  const std::size_t size = floats ? 4 : 8;
  if (op != ncclSum || (!floats && type != ncclInt64)) return ncclInvalidArgument;
  const auto finish = [=](const Messages& messages) {
    floats ? add_up<float>(messages, count, to) : add_up<std::int64_t>(messages, count, to);
  };
  return give({floats ? " floats" : " integers", from, count * size, to, finish},
              all_reduce_algorithm(count * size), count * size, size, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclBfloat16) return ncclInvalidArgument;
  const std::size_t bytes = 2 * count * comm->member->size;
  return give({" gathered", from, 2 * count, to, joiner(to, 0, 2 * count)},
              all_gather_algorithm(bytes), bytes, 2, comm, stream);
}

ncclResult_t ncclGroupStart() {
  group = {};
  group.is_open = true;
  return ncclSuccess;
}
ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return group.add(group.sends, static_cast<const char*>(from), count, type, peer, comm, stream);
}
ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return group.add(group.receives, static_cast<char*>(to), count, type, peer, comm, stream);
}
ncclResult_t ncclGroupEnd() {
  const Group all = std::exchange(group, {});
  if (all.comm == nullptr || !all.is_known || std::ssize(all.sends) != all.comm->member->size ||
      all.receives.size() != all.sends.size()) {
    return refuse(ncclInvalidUsage, "the double knows the group");
  }
  const std::size_t bytes = all.share * all.sends.size();
  return give({" dealt", all.sends[0], bytes, all.receives[0],
               joiner(all.receives[0], all.comm->member->rank * all.share, all.share)},
              Algorithm::peer_to_peer, bytes, 2, all.comm, all.stream);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (any_graph_has_work_of(comm)) {
    complain("graphs are destroyed before their communicator, or its abort hangs");
    std::abort();
  }
  while (setting("GPU_DOUBLE_FAULT") == "abort") pause();
  const bool has_leaked = has_lost_its_capture(comm);
  comm->member->is_aborted = true;
  for (const auto& [algorithm, block] : comm->buffers) release(Place::device, block);
  std::error_code ignored;
  if (comm->member->size == 1) fs::remove_all(comm->member->folder, ignored);
  delete comm;
  return has_leaked ? ncclInternalError : ncclSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
