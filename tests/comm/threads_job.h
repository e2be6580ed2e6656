#pragma once

#include <unistd.h>

#include <csignal>
#include <future>

#include "base/stopwatch.h"
#include "comm/membership/group.h"
#include "comm/membership/options.h"

namespace trainerd {

struct JobShape {
  int workers;
  int ps_count;
  bool encrypts = true;
  bool is_elastic = true;
  double exchange_timeout = 60;
};

inline void enter_next(Group& group) {
  for (const Stopwatch waited; !group.enter(0.05);) {
    ensure(waited.seconds() < 60, "a generation comes");
    if (const auto join_config = group.join_config()) group.set_join_config(*join_config);
  }
}

// A job's processes within this one, on the loopback. The workers come first, and then the ps.
class ThreadsJob {
 public:
  explicit ThreadsJob(JobShape shape) : shape_(shape) {
    std::signal(SIGPIPE, SIG_IGN);
    for (int i = 0; i < shape.workers + shape.ps_count; ++i) {
      listeners_.push_back(listen_on("127.0.0.1", {}));
    }
  }

  std::unique_ptr<Exchange> start(int place, const char* version = "1") const {
    const bool is_ps = place >= shape_.workers;
    GroupOptions options{.identity = {.job = "job",
                                      .is_ps = is_ps,
                                      .index = is_ps ? place - shape_.workers : place,
                                      .workers = shape_.workers,
                                      .ps_count = shape_.ps_count,
                                      .rendezvous = {own_end_of(listeners_[0].number())},
                                      .address = Address{"127.0.0.1"}},
                         .keyring = {"token"},
                         .listener = Descriptor(dup(listeners_[place].number())),
                         .encrypts_tensors = shape_.encrypts,
                         .version = version,
                         .peer_timeout_seconds = 2,
                         .exchange_timeout_seconds = shape_.exchange_timeout,
                         .is_elastic = shape_.is_elastic,
                         .hooks = {nullptr, [] { return false; }}};
    for (const Descriptor& listener : listeners_)
      options.peer_addresses.push_back(own_end_of(listener.number()).text());
    return make_group_exchange(std::move(options));
  }

  // Each on a thread of its own.
  std::vector<std::string> on_all(const std::function<std::string(int, Exchange&)>& role) const {
    std::vector<std::future<std::string>> roles(listeners_.size());
    for (int place = 0; place < std::ssize(roles); ++place) {
      roles[place] =
          std::async(std::launch::async, [=, this] { return role(place, *start(place)); });
    }
    std::vector<std::string> results(roles.size());
    for (std::size_t i = 0; i < roles.size(); ++i) results[i] = roles[i].get();
    return results;
  }

 private:
  JobShape shape_;
  std::vector<Descriptor> listeners_;
};

}  // namespace trainerd
