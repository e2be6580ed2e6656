#include "models/optim/schedule.h"

#include "tests/support/catch.h"

namespace trainerd {

TEST_CASE("a warm-up ramps to the rate and stairs fall to their floor") {
  const Schedule schedule{.initial_rate = 1,
                          .warmup_epochs = 1,
                          .epochs_per_decay = 2,
                          .decay_factor = 0.1,
                          .minimum_rate = 0.05};
  const auto rate = [&](Index step) { return schedule.rate_at(step, 10, 100); };
  CHECK(rate(0) == 0);
  CHECK(rate(5) == 0.5);
  CHECK(rate(19) == 1);
  CHECK(rate(20) == 0.1);
  CHECK(rate(40) == 0.05);
}

TEST_CASE("a cosine spans the run after its warm-up") {
  const Schedule schedule{
      .initial_rate = 1, .warmup_epochs = 2, .cosine = true, .minimum_rate = 0.2};
  CHECK(schedule.rate_at(20, 10, 120) == 1);
  CHECK(schedule.rate_at(70, 10, 120) == Approx(0.6));
  CHECK(schedule.rate_at(120, 10, 120) == Approx(0.2));
}

TEST_CASE("a piecewise schedule changes at its epochs") {
  const Schedule schedule = Schedule::piecewise("0.3; 2 ;0.2;5;0.1");
  CHECK(schedule.rate_at(19, 10, 100) == 0.3);
  CHECK(schedule.rate_at(20, 10, 100) == 0.2);
  CHECK(schedule.rate_at(99, 10, 100) == 0.1);
  for (const char* bad : {"0.1;2", "0.1;5;0.2;3;0.3", "0.1;x;0.2", "-1", "nan"}) {
    CHECK_THROWS_AS(Schedule::piecewise(bad), BadInput);
  }
}

}  // namespace trainerd
