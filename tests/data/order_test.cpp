#include "data/loading/order.h"

#include <set>

#include "tests/support/catch.h"

namespace trainerd {

TEST_CASE("an epoch uses every sample once") {
  for (const Index size : {1, 2, 3, 255, 256, 257, 5000}) {
    std::set<Index> seen;
    for (Index position = 0; position < size; ++position)
      seen.insert(shuffled(position, size, 1, 4));
    CHECK(std::ssize(seen) == size);
    CHECK(*seen.begin() == 0);
    CHECK(*seen.rbegin() == size - 1);
  }
}

TEST_CASE("the order mixes sorted data and changes with the seed and the epoch") {
  constexpr Index kSize = 10'000;
  const auto same_tenth = [](Index a, Index b) { return a * 10 / kSize == b * 10 / kSize ? 1 : 0; };
  double as_neighbour = 0;
  double as_next_epoch = 0;
  double as_next_seed = 0;
  for (Index position = 1; position < kSize; ++position) {
    const Index sample = shuffled(position, kSize, 1, 0);
    as_neighbour += same_tenth(sample, shuffled(position - 1, kSize, 1, 0));
    as_next_epoch += same_tenth(sample, shuffled(position, kSize, 1, 1));
    as_next_seed += same_tenth(sample, shuffled(position, kSize, 2, 0));
  }
  for (const double matches : {as_neighbour, as_next_epoch, as_next_seed}) {
    CHECK(matches / kSize == Approx(0.1).margin(0.015));
  }
}

TEST_CASE("version 1 of the sample order stays as released") {
  std::vector<Index> start(4);
  for (Index position = 0; position < 4; ++position)
    start[position] = shuffled(position, 60'000, 1234, 2);
  CHECK(start == std::vector<Index>{31671, 27317, 16573, 3009});
}

TEST_CASE("the short last batch of an epoch is kept") {
  const Epochs epochs{10, 4};
  CHECK(epochs.batch_at({2, 0, 8}) == Range{8, 10});
  CHECK(epochs.after({2, 0, 8}) == Position{3, 1, 0});
  CHECK(epochs.steps_until({}, 2) == 6);
  CHECK(epochs.steps_until({}, 1.5) == 5);
}

TEST_CASE("a run ends at the same step from wherever it is seen") {
  const Epochs epochs{10, 4};
  for (const double length : {0.1, 0.99, 1.0, 2.5}) {
    const Index last = epochs.steps_until({}, length);
    for (Position at; at.step <= last + 2; at = epochs.after(at)) {
      CHECK(epochs.progress(at) == at.step);
      if (at.step <= last) CHECK(at.step + epochs.steps_until(at, length) == last);
    }
  }
}

}  // namespace trainerd
