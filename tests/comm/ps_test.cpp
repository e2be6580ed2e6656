#include <csignal>
#include <future>
#include <numeric>

#include "comm/agree.h"
#include "comm/ps/meeting.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

struct Shape {
  int workers;
  int ps_count;
  bool encrypts = true;
};

// A whole job on threads. Returns what each worker returned or threw, and the bytes that each ps
// got.
std::vector<std::string> run_job(Shape shape, const std::function<std::string(Exchange&)>& work) {
  std::signal(SIGPIPE, SIG_IGN);
  Descriptor listener = listen_on("127.0.0.1", {});
  const Address lobby = own_end_of(listener.number());
  const auto role = [&](int rank) -> std::string {
    const bool is_ps = rank >= shape.workers;
    const Seat seat{.job = "job",
                    .is_ps = is_ps,
                    .index = is_ps ? rank - shape.workers : rank,
                    .workers = shape.workers,
                    .ps_count = shape.ps_count,
                    .lobby = {lobby},
                    .address = Address{"127.0.0.1"}};
    std::unique_ptr<Party> party = meet({.seat = seat,
                                         .keyring = {"token"},
                                         .listener = rank == 0 ? std::move(listener) : Descriptor(),
                                         .encrypts_tensors = shape.encrypts,
                                         .hooks = {nullptr, [] { return false; }}});
    if (is_ps)
      return party->server->await_end(60) ? std::to_string(party->server->received_bytes()) : "";
    const std::unique_ptr<Exchange> exchange = make_ps_exchange(std::move(party), seat, [] {});
    try {
      return work(*exchange);
    } catch (const Error& error) {
      return error.what();
    }
  };
  std::vector<std::future<std::string>> roles(shape.workers + shape.ps_count);
  for (int rank = 0; rank < std::ssize(roles); ++rank)
    roles[rank] = std::async(std::launch::async, role, rank);
  std::vector<std::string> results(roles.size());
  for (std::size_t i = 0; i < roles.size(); ++i) results[i] = roles[i].get();
  return results;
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
  std::ignore = exchange.start(Sum{std::span(floats)});
  std::ignore = exchange.start(Sum{std::span(lone)});
  std::ignore = exchange.start(Sum{std::span<float>()});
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
  for (const Shape shape : {Shape{3, 0}, Shape{2, 1, false}, Shape{1, 2}}) {
    const std::vector<std::string> results = run_job(shape, try_collectives);
    for (int rank = 0; rank < shape.workers; ++rank) CHECK(results[rank] == "none");
  }
}

TEST_CASE("a peer of another version is refused and the job waits on") {
  Descriptor listener = listen_on("127.0.0.1", {});
  const Address lobby = own_end_of(listener.number());
  const auto come = [&](int index, const char* version) {
    return meet({.seat = {.job = "job", .index = index, .workers = 2, .lobby = {lobby}},
                 .keyring = {"token"},
                 .listener = index == 0 ? std::move(listener) : Descriptor(),
                 .hooks = {nullptr, [] { return false; }},
                 .version = version});
  };
  std::future<std::unique_ptr<Party>> chief = std::async(std::launch::async, come, 0, "1");
  CHECK_SAYS(message_of([&] { come(1, "2"); }), "has version '2', but worker 0");
  const std::unique_ptr<Party> second = come(1, "1");
  CHECK(chief.get()->servers.size() == 2);
}

TEST_CASE("one large tensor is spread over all servers") {
  const std::vector<std::string> results = run_job({1, 4}, [](Exchange& exchange) {
    std::vector<float> values(1 << 20);
    exchange.run(Sum{std::span(values)});
    return "";
  });
  for (int ps = 1; ps <= 4; ++ps) CHECK(results[ps] == std::to_string(1 << 20));
}

TEST_CASE("a worker that fails or strays or is silent ends the others' wait") {
  const auto chief_hears = [](const std::function<void(Exchange&)>& other) {
    return run_job({2, 1}, [&](Exchange& exchange) {
      exchange.is_chief() ? void(gather(exchange, 1)) : other(exchange);
      return "";
    });
  };
  CHECK_SAYS(chief_hears([](Exchange& exchange) { exchange.abort(); })[0], "lost worker 1 on");
  CHECK_SAYS(chief_hears([](Exchange& exchange) {
               exchange.leave({ExitStatus::failed, "no disk"});
             })[0],
             "has left: no disk");
  CHECK(!chief_hears([](Exchange& exchange) { from_chief(exchange, 1); })[0].empty());

  std::promise<void> has_given_up;
  run_job({2, 1}, [&](Exchange& exchange) {
    if (!exchange.is_chief()) return has_given_up.get_future().wait(), "";
    exchange.set_timeout(Exchange::Seconds(0.05));
    CHECK_SAYS(message_of<Failure>([&] { gather(exchange, 1); }), "have not answered");
    return has_given_up.set_value(), "";
  });
}

}  // namespace trainerd
