#include "daemon/cluster/watch.h"

#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/launcher.h"
#include "daemon/launch/roles.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"

namespace trainerd {
namespace {

using Record = wire::JobRecord;

class Watch {
 public:
  Watch(Client& client, std::string id, NodeLinks& links, const WatchOptions& options)
      : client_(client),
        id_(std::move(id)),
        links_(links),
        options_(options),
        hosts_(links.size()),
        draws_bar_(options.follows && !options.awaits_stop && Launcher().output_is_terminal()) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { draw(""); }

  std::optional<ExitStatus> run() {
    for (bool has_asked = false;;) {
      const bool asks =
          options_.passes_on_stop && stop_was_requested() && !std::exchange(has_asked, true);
      if (has_asked || options_.awaits_stop) advise_if_stuck();
      bool has_news = false;
      bool has_ended = true;
      for (std::size_t i = 0; i < links_.size(); ++i) {
        if (!links_[i]) continue;
        has_news |= poll(i, asks);
        has_ended &= hosts_[i].status.has_value();
      }
      if (has_news) continue;
      if (has_ended) break;
      if (!options_.follows) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    return verdict();
  }

 private:
  struct Host {
    wire::NodeCall call;
    std::optional<ExitStatus> status;
    bool has_left = false;
    std::string waits_for;
  };

  // A host that has left the job says nothing of its end, unless all have.
  std::optional<ExitStatus> verdict() const {
    std::optional<ExitStatus> status;
    ExitStatus parting = ExitStatus::stopped;
    for (const Host& host : hosts_) {
      if (host.status && host.has_left) parting = worse(parting, *host.status);
      if (host.status && !host.has_left)
        status = worse(status.value_or(*host.status), *host.status);
    }
    if (status || !options_.follows) return status;
    if (std::ranges::all_of(hosts_, [](const Host& host) { return host.status.has_value(); }))
      return parting;
    if (options_.awaits_stop) return std::nullopt;
    throw Failure("no host of the job is within reach. It may go on: see `trainerd logs -f {}`",
                  id_);
  }

  void follow_added_hosts(const wire::JobSpec& spec) {
    while (std::ssize(links_) < spec.shares_size()) {
      const int share = static_cast<int>(links_.size());
      hosts_.emplace_back();
      try {
        links_.emplace_back() = std::make_unique<NodeLink>(client_, target_of(spec, share));
      } catch (const Error& error) {
        links_.resize(hosts_.size());
        log_warning(error.what());
      }
    }
  }

  void advise_if_stuck() {
    constexpr double kPatienceSeconds = 10;
    if (!since_stop_) since_stop_.emplace();
    if (since_stop_->seconds() < kPatienceSeconds || std::exchange(has_advised_, true)) return;
    draw("");
    log_info(fmt::format(
        "waiting for the job to finish its step and save. `trainerd stop --force {}` kills it",
        id_));
  }

  // Returns whether there was more to read.
  bool poll(std::size_t i, bool asks_to_stop) {
    const std::optional<wire::NodeAnswer> answer = ask(i, asks_to_stop);
    if (!answer) return false;
    const Record& record = answer->jobs(0);
    follow_added_hosts(record.spec());
    Host& host = hosts_[i];
    host.status.reset();
    if (record.state() == Record::ENDED)
      host.status = static_cast<ExitStatus>(record.exit_status());
    host.has_left = record.has_left();
    if (options_.awaits_stop) return false;
    host.call.set_output_offset(host.call.output_offset() + std::ssize(answer->output()));
    host.call.set_log_offset(host.call.log_offset() + std::ssize(answer->log()));
    const bool has_news = !answer->output().empty() || !answer->log().empty();
    if (has_news) draw("");
    std::fputs(answer->log().c_str(), stderr);
    show(answer->output());
    if (record.state() == Record::QUEUED &&
        std::exchange(host.waits_for, record.progress()) != record.progress()) {
      log_info(fmt::format("on {} the job {}", links_[i]->name(), printable(record.progress())));
    }
    if (record.state() == Record::RUNNING && record.progress_time() >= progress_time_ &&
        !record.progress().empty()) {
      progress_time_ = record.progress_time();
      draw(printable(record.progress()));
    }
    return has_news;
  }

  // A job outlives a connection, so one that breaks is made again.
  std::optional<wire::NodeAnswer> ask(std::size_t i, bool asks_to_stop) {
    hosts_[i].call.set_kind(wire::NodeCall::READ);
    hosts_[i].call.set_id(id_);
    for (bool has_failed = false;; has_failed = true) {
      try {
        if (has_failed) links_[i]->reconnect();
        if (asks_to_stop) links_[i]->ask(wire::NodeCall::STOP, id_);
        return links_[i]->ask(hosts_[i].call);
      } catch (const Error& error) {
        if (!has_failed) continue;
        draw("");

        log_warning(error.what());
        links_[i].reset();
        return std::nullopt;
      }
    }
  }

  // On a terminal the bar stands for all lines but the results.
  void show(const std::string& output) const {
    if (!draws_bar_) return print_now(output);
    for (const std::string& line : split(output, '\n')) {
      if (line.find("ccuracy ") != line.npos || line.starts_with("total ")) print_now(line + "\n");
    }
  }

  void draw(const std::string& bar) {
    if (draws_bar_ && std::exchange(drawn_, bar) != bar) print_now("\r\x1B[K" + bar);
  }

  Client& client_;
  std::string id_;
  NodeLinks& links_;
  WatchOptions options_;
  std::vector<Host> hosts_;
  bool draws_bar_;
  std::string drawn_;
  double progress_time_ = 0;
  std::optional<Stopwatch> since_stop_;
  bool has_advised_ = false;
};

}  // namespace

std::optional<ExitStatus> watch_job(Client& client, const std::string& id, NodeLinks& links,
                                    const WatchOptions& options) {
  return Watch(client, id, links, options).run();
}

}  // namespace trainerd
