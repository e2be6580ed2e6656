#include <unistd.h>

#include <iostream>

#include "base/encoding.h"
#include "base/host.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/cluster/forwarding.h"
#include "daemon/cluster/hosts.h"
#include "daemon/cluster/node_link.h"
#include "daemon/job/design.h"
#include "daemon/node/serve.h"
#include "daemon/report/console.h"
#include "daemon/tools/checkup.h"
#include "daemon/tools/tools.h"

namespace trainerd {
namespace {

using Diagnoses = std::vector<Diagnosis>;

std::string exchange_with(const Descriptor& socket, std::string_view question,
                          double patience_seconds) {
  constexpr std::size_t kMostBytes = 1 << 20;
  while (!question.empty()) {
    const ssize_t sent = write(socket.number(), question.data(), question.size());
    if (sent < 0) throw Failure("it hung up");
    question.remove_prefix(sent);
  }
  std::string answer;
  while (const std::optional<std::string> more = read_some(socket, patience_seconds)) {
    if (more->empty() || answer.size() > kMostBytes) throw Failure("it does not answer");
    answer += *more;
    if (answer.ends_with("\n\n")) return answer;
  }
  throw Failure("it hung up");
}

Diagnoses check_up_on(const HostEntry& host, const Settings& given) try {
  Settings flags = forwarded_flags(given);
  if (host.slots > 0) flags.set("local_workers", std::to_string(host.slots));
  Tunnel tunnel({host.name, given.text("ssh_command"), {"examine"}});
  Diagnoses found{{"ok", "SSH", "it logs in, and trainerd runs there"}};
  for (const std::string& line :
       split(trim(exchange_with(tunnel.take_socket(), flags.encode() + "\n",
                                given.real("exchange_timeout_secs"))),
             '\n')) {
    std::vector<std::string> parts = json_strings_in(line);
    parts.resize(5);
    found.push_back({parts[0], parts[1], parts[2], parts[3], parts[4]});
  }
  return found;
} catch (const Error& error) {
  return {{"problem", "SSH", error.what(),
           fmt::format("`ssh {} true` must work with no password, and the host needs this one's "
                       "processor family and glibc",
                       host.name)}};
}

void compare_hosts(const std::vector<HostEntry>& hosts, std::vector<Diagnoses>& all) {
  std::map<std::string, std::pair<std::string, std::string>>
      firsts;  // By topic: a host, and what it has.
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const Diagnosis& one : Diagnoses(all[i])) {
      if (one.must_match.empty()) continue;
      const auto& [host, has] =
          firsts.try_emplace(one.topic, hosts[i].name, one.must_match).first->second;
      if (has == one.must_match) continue;
      all[i].push_back(
          {"problem", one.topic, fmt::format("it has {}, but {} has {}", one.must_match, host, has),
           one.topic == "data" ? "Copy the data again" : "Give --device=cpu, or leave a host out"});
    }
  }
}

}  // namespace

void run_doctor(const Command& command) {
  if (command.given.has("model")) design_in(command.given);
  std::vector<HostEntry> hosts = hosts_in(command.given);
  std::vector<Diagnoses> all(hosts.size());
  for_all_hosts(std::ssize(hosts), [&](Index i) { all[i] = check_up_on(hosts[i], command.given); });
  compare_hosts(hosts, all);
  if (hosts.empty()) {
    hosts.push_back({host_name()});
    all.push_back(check_up(command.given));
  }

  std::string text;
  Index problems = 0;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    text += fmt::format("{}{}\n", i > 0 ? "\n" : "", hosts[i].name);
    for (const Diagnosis& one : all[i]) {
      problems += one.level == "problem" ? 1 : 0;
      text += fmt::format("  {:<9}{:<12}{}\n", printable(one.level), printable(one.topic),
                          printable(one.text));
      if (!one.remedy.empty()) text += fmt::format("{:<23}{}\n", "", printable(one.remedy));
    }
  }
  print_now(text);
  if (problems > 0) throw Failure("found {}", count_of(problems, "problem"));
}

void answer_doctor(const Command& /*command*/) {
  print_now(fmt::format("\n{}\n", kIsReady));
  std::string question;
  std::getline(std::cin, question);
  for (const Diagnosis& one : check_up(Settings::decode(question))) {
    print_now(json_strings({one.level, one.topic, as_utf8(one.text), one.remedy, one.must_match}) +
              "\n");
  }
  print_now("\n");
}

}  // namespace trainerd
