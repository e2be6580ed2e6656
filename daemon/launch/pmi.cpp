#include "daemon/launch/pmi.h"

#include "base/child.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr double kPatienceSeconds = 600;

// Requests and answers are lines of "name=value" words. Returns the answer's value for `wanted`.
std::string ask(const Descriptor& socket, const std::string& request,
                const std::string& wanted = "") {
  const std::string line = fmt::format("cmd={}\n", request);
  const std::string command = request.substr(0, request.find(' '));
  bool is_open = write(socket.number(), line.data(), line.size()) == std::ssize(line);
  std::string answer;
  for (const Stopwatch waited; !answer.ends_with('\n');) {
    if (!is_open || waited.seconds() > kPatienceSeconds) {
      throw Failure("the launcher does not answer PMI's {}", command);
    }
    const std::optional<std::string> more = read_some(socket, 1);
    is_open = more.has_value();
    answer += more.value_or("");
  }
  std::string value;
  for (const std::string& word : split(trim(answer), ' ')) {
    if (word.starts_with("rc=") && word != "rc=0")
      throw Failure("the launcher refuses PMI's {}", command);
    if (word.starts_with(wanted + "=")) value = word.substr(wanted.size() + 1);
  }
  return value;
}

}  // namespace

std::string share_through_pmi(int socket, int rank, const std::string& word) {
  const Descriptor launcher(socket);
  ask(launcher, "init pmi_version=1 pmi_subversion=1");
  const std::string place =
      fmt::format("kvsname={} key=trainerd", ask(launcher, "get_my_kvsname", "kvsname"));
  if (rank == 0) ask(launcher, fmt::format("put {} value={}", place, word));
  ask(launcher, "barrier_in");
  std::string shared = ask(launcher, "get " + place, "value");
  ask(launcher, "finalize");
  return shared;
}

}  // namespace trainerd
