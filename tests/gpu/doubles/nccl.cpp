// Ranks meet through files in a folder that the unique id names.
//
// GPU_DOUBLE_FAULT may be "hang N" or "error N" for the last rank's Nth sum, counted from 0 over
// the whole process. With "N+" it is every sum of a bucket from there on.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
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

std::string planted_fault(const Member& member, std::size_t count) {
  static long sums = 0;
  const long number = sums++;
  const std::string fault = setting("GPU_DOUBLE_FAULT");
  const std::size_t gap = fault.find(' ');
  if (gap == std::string::npos || member.rank != member.size - 1) return {};
  const long first = std::stol(fault.substr(gap));
  const bool strikes = fault.ends_with('+') ? number >= first && count > 1 : number == first;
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
    const std::string fault = planted_fault(*member, bytes / 4);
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

}  // namespace

struct ncclComm {
  std::shared_ptr<Member> member;
  std::function<bool()> unsettled;  // What a call left for later. True once it is through.
};

namespace {

ncclResult_t give(Collective collective, std::size_t result_bytes, std::size_t alignment,
                  ncclComm_t comm, cudaStream_t stream) {
  if (comm->unsettled) return refuse(ncclInvalidArgument, "a call has settled before the next");
  if (!are_sound({{collective.from, collective.bytes, alignment},
                  {collective.to, result_bytes, alignment}},
                 "NCCL")) {
    return ncclInvalidArgument;
  }
  collective.member = comm->member;
  comm->unsettled = [=, polls = 0]() mutable {
    if (++polls < 2) return false;
    collective.kind += stream->capture != nullptr ? "!" : ".";
    enqueue(stream, {collective, comm});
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
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t result) {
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
  return give({floats ? " floats" : " integers", from, count * size, to, finish}, count * size,
              size, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclBfloat16) return ncclInvalidArgument;
  return give({" gathered", from, 2 * count, to, joiner(to, 0, 2 * count)},
              2 * count * comm->member->size, 2, comm, stream);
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
              bytes, 2, all.comm, all.stream);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (any_graph_has_work_of(comm)) {
    complain("graphs are destroyed before their communicator, or its abort hangs");
    std::abort();
  }
  while (setting("GPU_DOUBLE_FAULT") == "abort") pause();
  comm->member->is_aborted = true;
  std::error_code ignored;
  if (comm->member->size == 1) fs::remove_all(comm->member->folder, ignored);
  delete comm;
  return ncclSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
