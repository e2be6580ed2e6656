#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "tests/gpu/doubles/machine.h"

using namespace gpu_double;

struct CUevent_st {
  bool is_timed = false;
  Frontier frontier{};
  std::shared_ptr<Capture> capture{};
  std::shared_ptr<double> time = std::make_shared<double>();
};

// In the order of their capture. The ends are the last.
struct CUgraph_st {
  Frontier works;
  Frontier ends;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

std::set<cudaStream_t> streams;
std::set<cudaGraphExec_t> graphs;

// A call that waits or allocates spoils any capture that is under way.
bool spoils_capture(const char* call) {
  for (cudaStream_t stream : streams) {
    if (!stream->capture) continue;
    stream->capture->is_invalid = true;
    return refuse(true, std::string("no ") + call + " during a capture");
  }
  return false;
}

cudaError_t allocate_in(Place place, void** block, std::size_t bytes) {
  if (spoils_capture("allocating")) return cudaErrorStreamCaptureUnsupported;
  if (current_card() < 0) return refuse(cudaErrorInvalidDevice, "the card is chosen first");
  if (sticky_error() != cudaSuccess) return sticky_error();
  *block = allocate(place, bytes);
  return *block != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t release_in(Place place, void* block) {
  if (spoils_capture("freeing")) return cudaErrorStreamCaptureUnsupported;
  for (cudaStream_t stream : streams) complete(stream->frontier);
  if (block == nullptr || release(place, block)) return cudaSuccess;
  return refuse(cudaErrorInvalidValue, "what is freed was allocated that way");
}

void join_capture(cudaStream_t stream, const std::shared_ptr<Capture>& capture) {
  stream->capture = capture;
  stream->frontier_before_capture = std::exchange(stream->frontier, {});
  capture->streams.push_back(stream);
}

void collect(const Frontier& frontier, std::set<const Work*>& reached) {
  for (const auto& work : frontier) {
    if (reached.insert(work.get()).second) collect(work->after, reached);
  }
}

}  // namespace

bool gpu_double::any_graph_has_work_of(const void* owner) {
  return std::ranges::any_of(graphs, [&](cudaGraphExec_t graph) {
    return std::ranges::any_of(graph->works, [&](const auto& w) { return w->owner == owner; });
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
  return last_refusal().c_str();
}

cudaError_t cudaSetDevice(int ordinal) {
  current_card() = visible_cards().at(ordinal);
  trace("card " + std::to_string(current_card()));
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = free_bytes();
  *total = total_bytes();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  return allocate_in(Place::device, block, bytes);
}
cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  return allocate_in(Place::pinned, block, bytes);
}
cudaError_t cudaFree(void* block) { return release_in(Place::device, block); }
cudaError_t cudaFreeHost(void* block) { return release_in(Place::pinned, block); }

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  if (!are_sound({{to, bytes, 1}}, "a fill")) return cudaErrorInvalidValue;
  enqueue(stream, {[=] {
            if (!is_dry()) std::memset(to, value, bytes);
            return true;
          }});
  return cudaSuccess;
}

// Pinned memory is read and written when the copy's turn comes. Other host memory is read at once.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  for (const void* end : {from, static_cast<const void*>(to)}) {
    const Place place = place_of(end);
    if (place == Place::pageable && spoils_capture("copying of pageable memory")) {
      return cudaErrorStreamCaptureUnsupported;
    }
    if (place == Place::device && !are_sound({{end, bytes, 1}}, "a copy")) {
      return cudaErrorInvalidValue;
    }
  }
  if (is_dry()) return cudaSuccess;
  const auto* source = static_cast<const char*>(from);
  const auto staged =
      std::make_shared<std::string>(source, place_of(from) == Place::pageable ? bytes : 0);
  enqueue(stream, {[=] {
            if (place_of(to) != Place::device) trace("downloads " + std::to_string(bytes));
            std::memcpy(to, staged->empty() ? source : staged->data(), bytes);
            return true;
          }});
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (current_card() < 0) return refuse(cudaErrorInvalidDevice, "the card is chosen first");
  if (flags != cudaStreamNonBlocking) return refuse(cudaErrorInvalidValue, "streams do not block");
  streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (spoils_capture("synchronizing")) return cudaErrorStreamCaptureUnsupported;
  complete(stream->frontier);
  return sticky_error();
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (spoils_capture("querying")) return cudaErrorStreamCaptureUnsupported;
  return advance(stream->frontier) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{(flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->is_timed) {
    enqueue(stream, {[time = event->time] {
              *time = clock_milliseconds();
              return true;
            }});
  }
  event->frontier = stream->frontier;
  event->capture = stream->capture;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const bool is_live = event->capture && !event->capture->streams.empty();
  if (is_live && !stream->capture) join_capture(stream, event->capture);
  if (event->capture != stream->capture) {
    return refuse(cudaErrorStreamCaptureIsolation, "no waiting across the edge of a capture");
  }
  // Without this, two streams that only wait for each other would double their frontiers each time.
  for (const auto& work : event->frontier) std::erase(stream->frontier, work);
  stream->frontier.insert(stream->frontier.end(), event->frontier.begin(), event->frontier.end());
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (spoils_capture("synchronizing")) return cudaErrorStreamCaptureUnsupported;
  complete(event->frontier);
  return sticky_error();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed || end->frontier.at(0)->attempt) {
    return refuse(cudaErrorNotReady, "timed events have passed before they are read");
  }
  trace("timed");
  *milliseconds = static_cast<float>(*end->time - *start->time);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (spoils_capture("beginning a capture")) return cudaErrorIllegalState;
  join_capture(stream, std::make_shared<Capture>());
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = !stream->capture              ? cudaStreamCaptureStatusNone
            : stream->capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                          : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::shared_ptr<Capture> capture = stream->capture;
  const CUgraph_st captured{capture->works, stream->frontier};
  for (cudaStream_t member : std::exchange(capture->streams, {})) {
    member->capture = nullptr;
    member->frontier = std::move(member->frontier_before_capture);
  }
  if (capture->is_invalid) return cudaErrorStreamCaptureInvalidated;
  std::set<const Work*> reached;
  collect(captured.ends, reached);
  if (reached.size() < captured.works.size()) {
    return refuse(cudaErrorStreamCaptureUnjoined, "side streams rejoin before a capture ends");
  }
  *graph = new CUgraph_st(captured);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  if (flags != cudaGraphInstantiateFlagUseNodePriority) {
    return refuse(cudaErrorInvalidValue, "a graph keeps its streams' priorities");
  }
  trace("recorded");
  graphs.insert(*executable = new CUgraphExec_st{*graph});
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  graphs.erase(graph);
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  trace("replayed");
  std::map<const Work*, std::shared_ptr<Work>> copies;
  const auto copied = [&](Frontier frontier) {
    for (auto& work : frontier) work = copies.at(work.get());
    return frontier.empty() ? stream->frontier : frontier;
  };
  for (const auto& work : graph->works) {
    copies[work.get()] =
        std::make_shared<Work>(Work{work->attempt, work->owner, copied(work->after)});
  }
  stream->frontier = copied(graph->ends);
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
