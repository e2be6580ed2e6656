#include "comm/mpi/open_mpi.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "base/overloaded.h"

namespace trainerd::inline comm {
namespace {

constexpr const char* kLibraryName = "libmpi.so.40";
constexpr int kThreadSerialized = 2;
constexpr int kSharesMemory = 0;
constexpr std::uintptr_t kInPlace = 1;
constexpr int kAnySource = -1;
constexpr int kTag = 1;
constexpr int kAllToAllTag = 2;
constexpr std::size_t kMaxErrorLength = 256;

void* load_library(const Path& prefix) {
  std::vector<Path> candidates;
  // Under /usr, the dynamic loader knows the distribution's library folder.
  if (!prefix.empty() && prefix != "/usr") {
    candidates = {prefix / "lib" / kLibraryName, prefix / "lib64" / kLibraryName};
  }
  candidates.emplace_back(kLibraryName);
  for (const Path& candidate : candidates) {
    // The symbols must be global, because Open MPI's own plug-ins look them up.
    if (void* library = dlopen(candidate.c_str(), RTLD_NOW | RTLD_GLOBAL)) return library;
  }
  throw BadInput("cannot load the launcher's Open MPI ({}). Add its lib folder to LD_LIBRARY_PATH",
                 dlerror());
}

int count_of(std::size_t bytes, std::size_t element_bytes = 1) {
  ensure(bytes <= Exchange::kMaxBytes, "a collective is within the size limit");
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
  std::array<char, kMaxErrorLength> text{};
  int length = 0;
  reinterpret_cast<int (*)(int, char*, int*)>(symbol("MPI_Error_string"))(status, text.data(),
                                                                          &length);
  throw Failure("{} failed: {}", function, text.data());
}

OpenMpi::OpenMpi(const Path& prefix) : library_(load_library(prefix)) {
  // For an in-place all-reduce Open MPI would pick a tree, which uses each link in one direction at
  // a time. Algorithm 3 is reduce-scatter and all-gather. A user's own setting takes priority.
  setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "3", 0);
  int granted = 0;
  call("MPI_Init_thread", Handle(), Handle(), kThreadSerialized, &granted);
  if (granted < kThreadSerialized)
    throw Failure("this Open MPI lacks MPI_THREAD_SERIALIZED. Use a build with thread support");
  world_ = describe(symbol("ompi_mpi_comm_world"));
  Handle part = nullptr;
  call("MPI_Comm_split_type", world_.handle, kSharesMemory, world_.rank,
       symbol("ompi_mpi_info_null"), &part);
  host_ = describe(part);
  call("MPI_Comm_split", world_.handle, host_.rank, world_.rank, &part);
  across_hosts_ = describe(part);
}

OpenMpi::Comm OpenMpi::describe(Handle handle) const {
  Comm comm{handle};
  call("MPI_Comm_set_errhandler", handle, symbol("ompi_mpi_errors_return"));
  call("MPI_Comm_rank", handle, &comm.rank);
  call("MPI_Comm_size", handle, &comm.size);
  return comm;
}

std::pair<int, OpenMpi::Handle> OpenMpi::elements_of(const AllReduce& sum) const {
  const bool floats = std::holds_alternative<std::span<float>>(sum.values);
  return {count_of(sum.bytes().size(), floats ? sizeof(float) : sizeof(std::int64_t)),
          symbol(floats ? "ompi_mpi_float" : "ompi_mpi_int64_t")};
}

OpenMpi::Request OpenMpi::start(const Collective& collective, Comm comm) {
  Request request = nullptr;
  Handle byte = symbol("ompi_mpi_byte");
  Handle among = comm.handle;
  std::visit(Overloaded{
                 [&](const AllReduce& op) {
                   const auto [count, type] = elements_of(op);
                   call("MPI_Iallreduce", kInPlace, op.bytes().data(), count, type,
                        symbol("ompi_mpi_op_sum"), among, &request);
                 },
                 [&](const AllGather& op) {
                   call("MPI_Iallgather", kInPlace, 0, byte, op.all.data(),
                        count_of(op.all.size() / comm.size), byte, among, &request);
                 },
                 [&](const AllToAll& op) {
                   const int part = count_of(op.outgoing.size() / comm.size);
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

OpenMpi::Request OpenMpi::start_reduce(const AllReduce& sum, Comm comm) {
  Request request = nullptr;
  const auto [count, type] = elements_of(sum);
  const auto start = [&, count = count, type = type](auto from, Handle to) {
    call("MPI_Ireduce", from, to, count, type, symbol("ompi_mpi_op_sum"), 0, comm.handle, &request);
  };
  comm.rank == 0 ? start(kInPlace, sum.bytes().data()) : start(sum.bytes().data(), nullptr);
  return request;
}

// This posts its sends first, unlike MPI_Ialltoall. With receives first, a late rank's
// clear-to-send overtakes its own request over TCP. The reply to that request then queues behind
// the peer's data, and the link carries only one direction at a time.
std::vector<OpenMpi::Request> OpenMpi::start_all_to_all(std::span<const std::byte> outgoing,
                                                        std::span<std::byte> incoming, Comm comm) {
  const std::size_t part = incoming.size() / comm.size;
  std::vector<Request> requests;
  const auto for_all_others = [&](const char* function, auto* first, std::size_t stride) {
    for (int distance = 1; distance < comm.size; ++distance) {
      const int peer = (comm.rank + distance) % comm.size;
      call(function, first + peer * stride, count_of(part), symbol("ompi_mpi_byte"), peer,
           kAllToAllTag, comm.handle, &requests.emplace_back());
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
       world_.handle, &request);
  return request;
}

bool OpenMpi::try_receive(std::span<std::byte> message) {
  int has_arrived = 0;
  call("MPI_Iprobe", kAnySource, kTag, world_.handle, &has_arrived, Handle());
  if (has_arrived == 0) return false;
  call("MPI_Recv", message.data(), count_of(message.size()), symbol("ompi_mpi_byte"), kAnySource,
       kTag, world_.handle, Handle());
  return true;
}

void OpenMpi::finalize() { call("MPI_Finalize"); }

}  // namespace trainerd::inline comm
