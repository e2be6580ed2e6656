#include "daemon/train/step/balancer.h"

#include "tests/support/catch.h"

namespace trainerd {
namespace {

using Counts = std::vector<Index>;

// `cost` gives a worker's seconds for each of its slices. Returns the number of moves.
int take_steps(train::SliceBalancer& balancer, int steps,
               const std::function<double(int, Index)>& cost) {
  int moves = 0;
  for (int step = 0; step < steps; ++step) {
    std::vector<train::SliceBalancer::Timing> timings;
    for (const Index count : balancer.counts()) {
      const auto slices = static_cast<double>(count);
      timings.push_back({slices, slices * cost(static_cast<int>(timings.size()), count)});
    }
    moves += balancer.observe(timings) ? 1 : 0;
  }
  return moves;
}

}  // namespace

TEST_CASE("slices leave a worker that stays slow and come back when it recovers") {
  train::SliceBalancer balancer(12, 3);
  const auto slowed = [](double factor) {
    return [=](int rank, Index /*count*/) { return rank == 1 ? 0.1 * factor : 0.1; };
  };
  CHECK(take_steps(balancer, 3, slowed(9)) + take_steps(balancer, 50, slowed(1.05)) == 0);
  CHECK(take_steps(balancer, 50, slowed(2.5)) == 1);
  CHECK(balancer.counts() == Counts{5, 2, 5});

  std::vector<int> uses(100);
  for (int rank = 0; rank < 3; ++rank) {
    for (const Range slice : balancer.share_of(rank, 3).slices_of(100)) {
      for (Index i = slice.begin; i < slice.end; ++i) ++uses[i];
    }
  }
  CHECK(uses == std::vector(100, 1));

  take_steps(balancer, 50, slowed(50));
  CHECK(balancer.counts() == Counts{6, 0, 6});
  CHECK(balancer.share_of(1, 3).slices_of(100).empty());
  take_steps(balancer, 1000, slowed(1));
  CHECK(balancer.counts() == Counts{4, 4, 4});
}

TEST_CASE("a move that does not help is taken back") {
  train::SliceBalancer balancer(8, 2);
  const auto only_seems_slow = [](int rank, Index count) {
    return rank == 1 && count == 4 ? 0.2 : count > 4 ? 0.3 : 0.1;
  };
  CHECK(take_steps(balancer, 200, only_seems_slow) <= 10);
  CHECK(balancer.counts() == Counts{4, 4});
}

TEST_CASE("a good move outlasts one slow window of the whole machine") {
  train::SliceBalancer balancer(8, 2);
  const auto halved = [](double cost) {
    return [=](int rank, Index /*count*/) { return cost * (1 + rank); };
  };
  CHECK(take_steps(balancer, 6, halved(0.1)) == 1);
  CHECK(take_steps(balancer, 3, halved(0.2)) + take_steps(balancer, 30, halved(0.1)) == 0);
}

}  // namespace trainerd
