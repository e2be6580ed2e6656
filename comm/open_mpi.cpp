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
constexpr std::uintptr_t kInPlace = 1;
constexpr int kAnySource = -1;
constexpr int kTag = 1;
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

OpenMpi::OpenMpi(const Path& prefix)
    : library_(load_library(prefix)), world_(symbol("ompi_mpi_comm_world")) {
  // For a sum in place Open MPI would pick a tree, which uses each link in one direction at a time.
  // Number 3 is reduce-scatter and all-gather. A user's own choice stands.
  setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "3", 0);
  int granted = 0;
  call("MPI_Init_thread", Handle(), Handle(), kThreadSerialized, &granted);
  if (granted < kThreadSerialized) throw Failure("this Open MPI cannot be used from a thread");
  call("MPI_Comm_set_errhandler", world_, symbol("ompi_mpi_errors_return"));
  call("MPI_Comm_rank", world_, &rank_);
  call("MPI_Comm_size", world_, &size_);
}

OpenMpi::Request OpenMpi::start(const Collective& collective) {
  Request request = nullptr;
  Handle byte = symbol("ompi_mpi_byte");
  const auto sum = [&](auto values) {
    const bool floats = std::is_same_v<decltype(values), std::span<float>>;
    call("MPI_Iallreduce", kInPlace, values.data(), count_of(values.size_bytes(), sizeof values[0]),
         symbol(floats ? "ompi_mpi_float" : "ompi_mpi_int64_t"), symbol("ompi_mpi_op_sum"), world_,
         &request);
  };
  std::visit(Overloaded{
                 [&](const Sum& op) { std::visit(sum, op.values); },
                 [&](const AllGather& op) {
                   call("MPI_Iallgather", kInPlace, 0, byte, op.all.data(),
                        count_of(op.all.size() / size_), byte, world_, &request);
                 },
                 [&](const AllToAll& op) {
                   const int part = count_of(op.outgoing.size() / size_);
                   call("MPI_Ialltoall", op.outgoing.data(), part, byte, op.incoming.data(), part,
                        byte, world_, &request);
                 },
                 [&](const Broadcast& op) {
                   call("MPI_Ibcast", op.bytes.data(), count_of(op.bytes.size()), byte, op.root,
                        world_, &request);
                 },
             },
             collective);
  return request;
}

bool OpenMpi::is_finished(Request& request) {
  int finished = 0;
  call("MPI_Test", &request, &finished, Handle());
  return finished != 0;
}

OpenMpi::Request OpenMpi::send(std::span<const std::byte> message, int rank) {
  Request request = nullptr;
  call("MPI_Isend", message.data(), count_of(message.size()), symbol("ompi_mpi_byte"), rank, kTag,
       world_, &request);
  return request;
}

bool OpenMpi::try_receive(std::span<std::byte> message) {
  int has_come = 0;
  call("MPI_Iprobe", kAnySource, kTag, world_, &has_come, Handle());
  if (has_come == 0) return false;
  call("MPI_Recv", message.data(), count_of(message.size()), symbol("ompi_mpi_byte"), kAnySource,
       kTag, world_, Handle());
  return true;
}

void OpenMpi::finalize() { call("MPI_Finalize"); }

}  // namespace trainerd
