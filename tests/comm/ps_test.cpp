#include <csignal>
#include <future>
#include <numeric>

#include "comm/collectives.h"
#include "tests/comm/bf16_sum.h"
#include "tests/comm/threads_job.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

// A whole job on threads. Returns what each worker returned or threw, and the bytes that each ps
// got.
std::vector<std::string> run_job(JobShape shape,
                                 const std::function<std::string(Exchange&)>& work) {
  shape.is_elastic = false;
  ThreadsJob job(shape);
  return job.on_all([&](int place, Exchange& exchange) -> std::string {
    Group& group = *exchange.group();
    try {
      enter_next(group);
      if (place >= shape.workers) enter_next(group);
      std::string result = work(exchange);
      exchange.leave({ExitStatus::done});
      return result;
    } catch (const Error& error) {
      return place >= shape.workers ? std::to_string(group.received_bytes()) : error.what();
    }
  });
}

// Each is several parts long, and the sum is longer than the windows. Returns those that are wrong.
std::string try_collectives(Exchange& exchange) {
  constexpr int kShare = 50'001;
  const int rank = exchange.rank();
  const int size = exchange.size();
  std::vector<float> floats(1'200'003, static_cast<float>(rank + 1));
  std::vector<std::int64_t> lone{(Index{1} << 60) + rank};
  std::vector<int> outgoing(size * kShare);
  std::vector<int> incoming(outgoing.size());
  std::iota(outgoing.begin(), outgoing.end(), rank * size * kShare);
  std::vector<int> broadcast = outgoing;
  std::vector<int> gathered = outgoing;
  std::ignore = exchange.start(AllReduce{std::span(floats)});
  std::ignore = exchange.start(AllReduce{std::span(lone)});
  std::ignore = exchange.start(AllReduce{std::span<float>()});
  std::ignore = exchange.start(AllGather{std::as_writable_bytes(std::span(gathered))});
  std::ignore = exchange.start(
      AllToAll{std::as_bytes(std::span(outgoing)), std::as_writable_bytes(std::span(incoming))});
  exchange.run(Broadcast{std::as_writable_bytes(std::span(broadcast)), size - 1});

  const int rank_sum = size * (size - 1) / 2;
  if (std::count(floats.begin(), floats.end(), rank_sum + size) != std::ssize(floats))
    return "floats";
  if (lone[0] != size * (Index{1} << 60) + rank_sum) return "integers";
  for (int i = 0; i < size * kShare; ++i) {
    const int first = i / kShare * size * kShare;
    if (gathered[i] != first + i) return "gather";
    if (incoming[i] != first + rank * kShare + i % kShare) return "all to all";
    if (broadcast[i] != (size - 1) * size * kShare + i) return "broadcast";
  }
  return "none";
}

}  // namespace

TEST_CASE("collectives go through servers of their own or on the workers") {
  for (const JobShape shape : {JobShape{3, 0}, JobShape{2, 1, false}, JobShape{1, 2}}) {
    const std::vector<std::string> results = run_job(shape, try_collectives);
    for (int rank = 0; rank < shape.workers; ++rank) CHECK(results[rank] == "none");
  }
}

TEST_CASE("servers add bf16 in fp32") {
  const auto sum = [](Exchange& exchange) {
    return sums_bf16_in_fp32(exchange) ? "right" : "wrong";
  };
  CHECK(run_job({3, 0}, sum) == std::vector<std::string>(3, "right"));
}

TEST_CASE("a peer of another version is refused and the job waits on") {
  ThreadsJob job({2, 0});
  const std::unique_ptr<Exchange> chief = job.start(0);
  CHECK_SAYS(message_of([&] { enter_next(*job.start(1, "2")->group()); }),
             "has version '2', but worker 0");
  const std::unique_ptr<Exchange> second = job.start(1);
  enter_next(*chief->group());
  CHECK(chief->size() == 2);
}

TEST_CASE("one large tensor is spread over all servers") {
  const std::vector<std::string> results = run_job({1, 4}, [](Exchange& exchange) {
    std::vector<float> values(1 << 20);
    exchange.run(AllReduce{std::span(values)});
    return "";
  });
  for (int ps = 1; ps <= 4; ++ps) CHECK(std::stoi(results[ps]) / 1024 == 1024);
}

TEST_CASE(
    "where a job cannot carry on a worker that fails or strays or hangs ends the others' wait") {
  const auto chief_hears = [](const std::function<void(Exchange&)>& other) {
    return run_job({.workers = 2, .ps_count = 1, .exchange_timeout = 1}, [&](Exchange& exchange) {
      exchange.is_chief() ? void(all_gather(exchange, 1.0)) : other(exchange);
      return "";
    })[0];
  };
  CHECK_SAYS(chief_hears([](Exchange& exchange) { exchange.abort(); }), "a connection broke");
  CHECK_SAYS(chief_hears([](Exchange& exchange) {
               exchange.group()->end({ExitStatus::failed, "no disk"});
             }),
             "no disk");
  CHECK_SAYS(chief_hears([](Exchange& exchange) { broadcast_from_chief(exchange, 1); }),
             "a connection broke");
  CHECK_SAYS(chief_hears([](Exchange& exchange) {
               exchange.activity.set("waiting for tea");
               while (!exchange.is_interrupted())
                 std::this_thread::sleep_for(std::chrono::milliseconds(10));
             }),
             "is alive, but has been waiting for tea");
}

}  // namespace trainerd
