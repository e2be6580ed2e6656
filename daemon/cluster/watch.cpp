// Watching a job polls each of its hosts for new output, logs and progress.

#include <thread>

#include "base/console.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/job_control.h"
#include "daemon/launch/launcher.h"
#include "daemon/launch/role_supervisor.h"
#include "daemon/launch/signals.h"

namespace trainerd::cluster {
namespace {

using Record = wire::JobRecord;

class Watch {
 public:
  Watch(ClusterClient& client, std::string id, NodeLinks& links, WatchMode mode)
      : client_(client),
        id_(std::move(id)),
        links_(links),
        mode_(mode),
        hosts_(links.size()),
        draws_bar_(mode != WatchMode::once && mode != WatchMode::await_stop &&
                   launch::Launcher().output_is_terminal()) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { draw(""); }

  std::optional<ExitStatus> run() {
    for (bool has_asked = false;;) {
      const bool asks = mode_ == WatchMode::attached && launch::stop_was_requested() &&
                        !std::exchange(has_asked, true);
      if (has_asked || mode_ == WatchMode::await_stop) advise_if_stuck();
      bool has_output = false;
      bool has_ended = true;
      for (std::size_t i = 0; i < links_.size(); ++i) {
        if (!links_[i]) continue;
        has_output |= poll(i, asks);
        has_ended &= hosts_[i].status.has_value();
      }
      if (mode_ == WatchMode::follow && std::ferror(stdout) != 0) return std::nullopt;
      if (has_output) continue;
      if (has_ended) break;
      if (mode_ == WatchMode::once) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    return job_status();
  }

 private:
  struct Host {
    wire::NodeCall call;  // It holds the offsets up to which the output and the log have been read.
    std::optional<ExitStatus> status;
    bool has_left = false;
    std::string waits_for;
  };

  // The status of a host that has left the job counts only if all hosts have left.
  std::optional<ExitStatus> job_status() const {
    std::optional<ExitStatus> status;
    ExitStatus of_leavers = ExitStatus::stopped;
    for (const Host& host : hosts_) {
      if (host.status && host.has_left) of_leavers = launch::worse(of_leavers, *host.status);
      if (host.status && !host.has_left)
        status = launch::worse(status.value_or(*host.status), *host.status);
    }
    if (status || mode_ == WatchMode::once) return status;
    if (std::ranges::all_of(hosts_, [](const Host& host) { return host.status.has_value(); }))
      return of_leavers;
    if (mode_ == WatchMode::await_stop) return std::nullopt;
    throw Failure(
        "cannot reach any host of the job. It may still be running: see `trainerd logs -f {}`",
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
    if (mode_ == WatchMode::await_stop) return false;
    host.call.set_output_offset(host.call.output_offset() + std::ssize(answer->output()));
    host.call.set_log_offset(host.call.log_offset() + std::ssize(answer->log()));
    const bool has_output = !answer->output().empty() || !answer->log().empty();
    if (has_output) draw("");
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
    return has_output;
  }

  // A broken connection does not end the job, so this reconnects once.
  std::optional<wire::NodeAnswer> ask(std::size_t i, bool asks_to_stop) {
    hosts_[i].call.set_kind(wire::NodeCall::READ);
    hosts_[i].call.set_id(id_);
    for (bool has_failed = false;; has_failed = true) {
      try {
        if (has_failed) links_[i]->reconnect();
        if (asks_to_stop) links_[i]->ask(node::make_call(wire::NodeCall::STOP, id_));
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

  // On a terminal, the progress bar replaces all lines but the results.
  void show(const std::string& output) const {
    // The job has escaped its output, and this piece of it may end inside a character.
    if (!draws_bar_) return print_verbatim(output);
    for (const std::string& line : split(output, '\n')) {
      if (line.find("ccuracy ") != line.npos || line.starts_with("total ")) print_now(line + "\n");
    }
  }

  void draw(const std::string& bar) {
    if (draws_bar_ && std::exchange(drawn_, bar) != bar) print_verbatim("\r\x1B[K" + bar);
  }

  ClusterClient& client_;
  std::string id_;
  NodeLinks& links_;
  WatchMode mode_;
  std::vector<Host> hosts_;
  bool draws_bar_;
  std::string drawn_;
  double progress_time_ = 0;
  std::optional<Stopwatch> since_stop_;
  bool has_advised_ = false;
};

}  // namespace

std::optional<ExitStatus> watch_job(ClusterClient& client, const std::string& id, NodeLinks& links,
                                    WatchMode mode) {
  return Watch(client, id, links, mode).run();
}

}  // namespace trainerd::cluster
