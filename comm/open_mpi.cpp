#include "comm/open_mpi.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "base/overloaded.h"

namespace trainerd {
namespace {

constexpr const char* kLibraryName = "libmpi.so.40";
constexpr int kThreadSerialized = 2;
constexpr int kSharesMemory = 0;
constexpr std::uintptr_t kInPlace = 1;
constexpr int kAnySource = -1;
constexpr int kTag = 1;
constexpr int kSwapTag = 2;
constexpr std::size_t kMostErrorLength = 256;

void* load_library(const Path& prefix) {
  std::vector<Path> candidates;
  // Under /usr the loader knows best which folder it is.
  if (!prefix.empty() && prefix != "/usr") {
    candidates = {prefix / "lib" / kLibraryName, prefix / "lib64" / kLibraryName};
  }
  candidates.emplace_back(kLibraryName);
  for (const Path& candidate : candidates) {
    // Global, because Open MPI's own plug-ins look for its symbols.
    if (void* library = dlopen(candidate.c_str(), RTLD_NOW | RTLD_GLOBAL)) return library;
  }
  throw BadInput("cannot load the launcher's Open MPI ({}). Add its lib folder to LD_LIBRARY_PATH",
                 dlerror());
}

int count_of(std::size_t bytes, std::size_t element_bytes = 1) {
  ensure(bytes <= Exchange::kMostBytes, "a collective is within the size limit");
  return static_cast<int>(bytes / element_bytes);
}

}  // namespace

void OpenMpi::check_library(const Path& prefix) { load_library(prefix); }

OpenMpi::Handle OpenMpi::symbol(const char* name) const {
  Handle address = dlsym(library_, name);
  if (address == nullptr) throw Failure("{} lacks {}", kLibraryName, name);
  return address;
}

template <class... Arguments>
void OpenMpi::call(const char* function, Arguments... arguments) const {
  const int status = reinterpret_cast<int (*)(Arguments...)>(symbol(function))(arguments...);
  if (status == 0) return;
  std::array<char, kMostErrorLength> text{};
  int length = 0;
  reinterpret_cast<int (*)(int, char*, int*)>(symbol("MPI_Error_string"))(status, text.data(),
                                                                          &length);
  throw Failure("{} failed: {}", function, text.data());
}

OpenMpi::OpenMpi(const Path& prefix) : library_(load_library(prefix)) {
  // For a sum in place Open MPI would pick a tree, which uses each link in one direction at a time.
  // Number 3 is reduce-scatter and all-gather. A user's own choice stands.
  setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "3", 0);
  int granted = 0;
  call("MPI_Init_thread", Handle(), Handle(), kThreadSerialized, &granted);
  if (granted < kThreadSerialized) throw Failure("this Open MPI cannot be used from a thread");
  world_ = team_of(symbol("ompi_mpi_comm_world"));
  Handle part = nullptr;
  call("MPI_Comm_split_type", world_.communicator, kSharesMemory, world_.rank,
       symbol("ompi_mpi_info_null"), &part);
  host_ = team_of(part);
  call("MPI_Comm_split", world_.communicator, host_.rank, world_.rank, &part);
  across_hosts_ = team_of(part);
}

OpenMpi::Team OpenMpi::team_of(Handle communicator) const {
  Team team{communicator};
  call("MPI_Comm_set_errhandler", communicator, symbol("ompi_mpi_errors_return"));
  call("MPI_Comm_rank", communicator, &team.rank);
  call("MPI_Comm_size", communicator, &team.size);
  return team;
}

std::pair<int, OpenMpi::Handle> OpenMpi::elements_of(const Sum& sum) const {
  const bool floats = std::holds_alternative<std::span<float>>(sum.values);
  return {count_of(sum.bytes().size(), floats ? sizeof(float) : sizeof(std::int64_t)),
          symbol(floats ? "ompi_mpi_float" : "ompi_mpi_int64_t")};
}

OpenMpi::Request OpenMpi::start(const Collective& collective, Team team) {
  Request request = nullptr;
  Handle byte = symbol("ompi_mpi_byte");
  Handle among = team.communicator;
  std::visit(Overloaded{
                 [&](const Sum& op) {
                   const auto [count, type] = elements_of(op);
                   call("MPI_Iallreduce", kInPlace, op.bytes().data(), count, type,
                        symbol("ompi_mpi_op_sum"), among, &request);
                 },
                 [&](const AllGather& op) {
                   call("MPI_Iallgather", kInPlace, 0, byte, op.all.data(),
                        count_of(op.all.size() / team.size), byte, among, &request);
                 },
                 [&](const AllToAll& op) {
                   const int part = count_of(op.outgoing.size() / team.size);
                   call("MPI_Ialltoall", op.outgoing.data(), part, byte, op.incoming.data(), part,
                        byte, among, &request);
                 },
                 [&](const Broadcast& op) {
                   call("MPI_Ibcast", op.bytes.data(), count_of(op.bytes.size()), byte, op.root,
                        among, &request);
                 },
             },
             collective);
  return request;
}

OpenMpi::Request OpenMpi::start_sum_to_first(const Sum& sum, Team team) {
  Request request = nullptr;
  const auto [count, type] = elements_of(sum);
  const auto start = [&, count = count, type = type](auto from, Handle to) {
    call("MPI_Ireduce", from, to, count, type, symbol("ompi_mpi_op_sum"), 0, team.communicator,
         &request);
  };
  team.rank == 0 ? start(kInPlace, sum.bytes().data()) : start(sum.bytes().data(), nullptr);
  return request;
}

// MPI's own all-to-all posts its receives first. Over TCP a late rank's consent then overtakes its
// request, whose answer waits behind the peer's data, and the link runs one way at a time.
std::vector<OpenMpi::Request> OpenMpi::start_swap(std::span<const std::byte> outgoing,
                                                  std::span<std::byte> incoming, Team team) {
  const std::size_t part = incoming.size() / team.size;
  std::vector<Request> requests;
  const auto for_all_others = [&](const char* function, auto* first, std::size_t stride) {
    for (int distance = 1; distance < team.size; ++distance) {
      const int peer = (team.rank + distance) % team.size;
      call(function, first + peer * stride, count_of(part), symbol("ompi_mpi_byte"), peer, kSwapTag,
           team.communicator, &requests.emplace_back());
    }
  };
  for_all_others("MPI_Isend", outgoing.data(), outgoing.size() == part ? 0 : part);
  for_all_others("MPI_Irecv", incoming.data(), part);
  return requests;
}

bool OpenMpi::is_finished(Request& request) {
  int finished = 0;
  call("MPI_Test", &request, &finished, Handle());
  return finished != 0;
}

OpenMpi::Request OpenMpi::send(std::span<const std::byte> message, int rank) {
  Request request = nullptr;
  call("MPI_Isend", message.data(), count_of(message.size()), symbol("ompi_mpi_byte"), rank, kTag,
       world_.communicator, &request);
  return request;
}

bool OpenMpi::try_receive(std::span<std::byte> message) {
  int has_come = 0;
  call("MPI_Iprobe", kAnySource, kTag, world_.communicator, &has_come, Handle());
  if (has_come == 0) return false;
  call("MPI_Recv", message.data(), count_of(message.size()), symbol("ompi_mpi_byte"), kAnySource,
       kTag, world_.communicator, Handle());
  return true;
}

void OpenMpi::finalize() { call("MPI_Finalize"); }

}  // namespace trainerd
