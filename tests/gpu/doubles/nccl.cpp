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
    std::memcpy(terms.data(), &message[message.size() - count * sizeof(T)], count * sizeof(T));
    for (std::size_t i = 0; i < count; ++i) sums[i] += terms[i];
  }
}

class AllReduce {
 public:
  std::shared_ptr<Member> member;
  const void* from;
  void* to;
  std::size_t count;
  bool floats;
  bool is_captured;
  bool has_begun = false;
  bool hangs = false;

  bool operator()() {
    if (member->is_aborted) {
      std::memset(to, 0x55, bytes());
      return true;
    }
    if (!std::exchange(has_begun, true)) begin();
    const auto messages = hangs ? std::nullopt : member->collect();
    if (!messages) return false;
    for (const std::string& message : *messages) {
      if (message.starts_with(heading())) continue;
      member->error = refuse(ncclInvalidUsage, "all ranks give collectives in the same order");
      hangs = true;
      return false;
    }
    floats ? add_up<float>(*messages, count, to) : add_up<std::int64_t>(*messages, count, to);
    return true;
  }

 private:
  std::size_t bytes() const { return count * (floats ? 4 : 8); }
  std::string heading() const {
    return std::to_string(count) + (floats ? " floats" : " integers") + (is_captured ? "!" : ".");
  }

  void begin() {
    const std::string fault = planted_fault(*member, count);
    hangs = !fault.empty();
    if (fault == "error") member->error = ncclRemoteError;
    if (!hangs) member->post(heading() + std::string(static_cast<const char*>(from), bytes()));
  }
};

}  // namespace

struct ncclComm {
  std::shared_ptr<Member> member;
  std::function<bool()> unsettled;  // What a call left for later. True once it is through.
};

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
  if (comm->unsettled) return refuse(ncclInvalidArgument, "a call has settled before the next");
  const bool floats = type == ncclFloat32;
  const std::size_t size = floats ? 4 : 8;
  if (op != ncclSum || (!floats && type != ncclInt64) ||
      !are_sound({{from, count * size, size}, {to, count * size, size}}, "NCCL")) {
    return ncclInvalidArgument;
  }
  comm->unsettled = [=, polls = 0]() mutable {
    if (++polls < 2) return false;
    const bool is_captured = stream->capture != nullptr;
    enqueue(stream, {AllReduce{comm->member, from, to, count, floats, is_captured}, comm});
    return true;
  };
  return ncclInProgress;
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
