// Runs under mpirun, on any number of ranks.

#include <numeric>
#include <thread>

#include "comm/collectives.h"
#include "daemon/launch/launcher.h"
#include "tests/comm/bf16_sum.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

using namespace std::chrono_literals;

// MPI starts once in a process, so each test is a job of its own.
std::unique_ptr<Exchange> join_job() { return launch::Launcher::detect().join_mpi(); }

}  // namespace

TEST_CASE("collectives") {
  const auto exchange = join_job();
  const int rank = exchange->rank();
  const int size = exchange->size();

  // Queued together, and finished in order by one wait.
  std::vector<float> floats(100'003, static_cast<float>(rank + 1));
  std::vector<std::int64_t> lone{(Index{1} << 60) + rank};
  std::vector<int> outgoing(size);
  std::vector<int> incoming(size);
  std::iota(outgoing.begin(), outgoing.end(), 10 * rank);
  int broadcast = rank;
  std::ignore = exchange->start(AllReduce{std::span(floats)});
  std::ignore = exchange->start(AllReduce{std::span(lone)});
  std::ignore = exchange->start(
      AllToAll{std::as_bytes(std::span(outgoing)), std::as_writable_bytes(std::span(incoming))});
  exchange->run(Broadcast{std::as_writable_bytes(std::span(&broadcast, 1)), size - 1});

  const int rank_sum = size * (size - 1) / 2;
  CHECK(std::count(floats.begin(), floats.end(), rank_sum + size) == std::ssize(floats));
  CHECK(lone[0] == size * (Index{1} << 60) + rank_sum);
  CHECK(broadcast == size - 1);
  const std::vector<std::string> texts = all_gather_text(*exchange, std::string(rank, 'x'));
  for (int other = 0; other < size; ++other) {
    CHECK(incoming[other] == 10 * other + rank);
    CHECK(texts[other] == std::string(other, 'x'));
  }
}

TEST_CASE("bf16") { CHECK(sums_bf16_in_fp32(*join_job())); }

TEST_CASE("shared errors") {
  const auto exchange = join_job();
  const auto fail_on_last = [&] {
    if (exchange->rank() == exchange->size() - 1) throw BadInput("no such file");
  };
  const std::string message =
      message_of<SharedError>([&] { with_shared_errors(*exchange, fail_on_last); });
  CHECK(message.starts_with(fmt::format("rank {} on ", exchange->size() - 1)));
  CHECK(message.ends_with(": no such file"));
  const std::string own = std::to_string(exchange->rank() / 2);
  CHECK_SAYS(message_of<SharedError>([&] { require_same(*exchange, "seed", own); }), "rank 2 on");
}

TEST_CASE("abort") {
  const auto exchange = join_job();
  std::vector<float> values(1000);
  // Only the chief comes to this sum.
  if (exchange->is_chief()) {
    const Exchange::Ticket ticket = exchange->start(AllReduce{std::span(values)});
    const std::jthread other([&] {
      std::this_thread::sleep_for(50ms);
      exchange->abort();
    });
    CHECK(message_of<PeerFailure>([&] { exchange->wait(ticket); }) == "the exchange was aborted");
  } else {
    std::this_thread::sleep_for(300ms);
    exchange->abort();
  }
  CHECK_THROWS_AS(exchange->run(AllReduce{std::span(values)}), PeerFailure);
}

}  // namespace trainerd
