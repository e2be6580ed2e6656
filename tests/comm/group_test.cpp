#include "comm/collectives.h"
#include "comm/membership/state_sync.h"
#include "tests/comm/threads_job.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

// Sums long buffers through whatever generations come, until `is_last` holds on the chief after a
// sum. Returns the size of each generation, or "wrong".
std::string keep_summing(Exchange& exchange,
                         const std::function<bool(const Generation&)>& is_last) {
  Group& group = *exchange.group();
  std::string sizes;
  while (true) {
    enter_next(group);
    group.set_join_config({group.generation().job, "settings"});
    sizes += std::to_string(exchange.size());
    try {
      while (!broadcast_from_chief(exchange, group.wants_pause())) {
        std::vector<float> values(300'000, 1);
        exchange.run(AllReduce{std::span(values)});
        if (std::count(values.begin(), values.end(), exchange.size()) != std::ssize(values))
          return "wrong";
        if (is_last(group.generation())) return sizes;
      }
      group.pause();
    } catch (const MembershipChange&) {
      continue;
    }
  }
}

}  // namespace

TEST_CASE("the others go on without any one process and take it back") {
  for (const int victim : {0, 2}) {
    ThreadsJob job({3, 0});
    const auto is_whole_again = [](const Generation& now) { return now.cause == "join"; };
    const auto role = [&](int place) {
      std::unique_ptr<Exchange> exchange = job.start(place);
      if (place == victim) {
        keep_summing(*exchange, [](const Generation& /*now*/) { return true; });
        exchange.reset();
        std::this_thread::sleep_for(std::chrono::milliseconds(300));
        exchange = job.start(place);
      }
      std::string sizes = keep_summing(*exchange, is_whole_again);
      sizes += exchange->rank() == 2 ? " last" : "";
      exchange->leave({ExitStatus::done});
      return sizes;
    };
    std::vector<std::future<std::string>> roles(3);
    for (int place = 0; place < 3; ++place)
      roles[place] = std::async(std::launch::async, role, place);
    for (int place = 0; place < 3; ++place) {
      CHECK(roles[place].get() == (place == victim ? "3 last" : "323"));
    }
  }
}

TEST_CASE("a broken connection costs a generation but no member") {
  const auto results = ThreadsJob({2, 0}).on_all([](int place, Exchange& exchange) {
    std::string sizes = keep_summing(exchange, [&](const Generation& now) {
      if (place == 1 && now.number == 1) exchange.abort();
      return now.number > 1;
    });
    exchange.leave({ExitStatus::done});
    return sizes + exchange.group()->generation().cause;
  });
  CHECK(results == std::vector<std::string>(2, "22reconnect"));
}

TEST_CASE("half of a job with no folder waits while the rest may be alive") {
  ThreadsJob job({2, 0});
  const std::unique_ptr<Exchange> first = job.start(0);
  std::unique_ptr<Exchange> second = job.start(1);
  enter_next(*first->group());
  second.reset();  // Its process id is ours, and so still there.
  CHECK_THROWS_AS(all_gather(*first, 1), MembershipChange);
  CHECK(!first->group()->enter(3));
}

TEST_CASE("the furthest step stands and a majority says which bytes are right") {
  const auto settled = [](std::vector<ReplicaVersion> versions) {
    return plan_state_sync(versions);
  };
  CHECK(settled({{}, {}}).source == -1);
  CHECK(!settled({{4, 7}, {4, 7}}).needs_copy);
  const StateSyncPlan behind = settled({{4, 7}, {}, {5, 8}});
  CHECK((behind.source == 2 && behind.needs_copy && behind.corrupt.empty()));
  const StateSyncPlan outvoted = settled({{4, 9}, {4, 7}, {4, 7}});
  CHECK((outvoted.source == 1 && outvoted.corrupt == std::vector{0} && !outvoted.is_tie));
  CHECK(settled({{4, 9}, {4, 7}, {}}).is_tie);
}

}  // namespace trainerd
