// Times a sum of 128 MiB between a launcher's ranks, with no computing beside it. It takes
// trainerd's flags for the exchange, and prints the bytes and the seconds of the median sum.

#include <algorithm>

#include "base/stopwatch.h"
#include "comm/collectives.h"
#include "daemon/config/command_line.h"
#include "daemon/launch/rendezvous.h"

namespace trainerd {
namespace {

constexpr Index kBucketLength = 4 << 20;
constexpr Index kBuckets = 8;

void time_sums(Exchange& exchange) {
  std::vector<float> values(kBuckets * kBucketLength);
  std::vector<double> seconds(3);
  for (double& taken : seconds) {
    all_gather(exchange, 0);
    const Stopwatch stopwatch;
    for (Index i = 0; i < kBuckets; ++i) {
      std::ignore =
          exchange.start(AllReduce{std::span(values).subspan(i * kBucketLength, kBucketLength)});
    }
    all_gather(exchange, 0);
    taken = stopwatch.seconds();
  }
  std::sort(seconds.begin(), seconds.end());
  if (exchange.is_chief()) fmt::print("{} {}\n", values.size() * sizeof(float), seconds[1]);
}

}  // namespace
}  // namespace trainerd

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  trainerd::launch::Launcher launcher = trainerd::launch::Launcher::detect();
  trainerd::launch::Rendezvous joining(launcher);
  if (!joining.join(
          trainerd::config::LaunchConfig::from(trainerd::config::parse_command_line(words).given),
          {})) {
    trainerd::time_sums(joining.exchange());
    joining.leave(trainerd::ExitStatus::done);
  }
}
