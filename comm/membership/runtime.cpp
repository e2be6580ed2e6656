#include "comm/membership/runtime.h"

#include <csignal>

#include "base/log.h"
#include "base/text.h"
#include "comm/membership/hello.h"

namespace trainerd::inline comm {
namespace {

using wire::Hello;
using wire::Note;

constexpr double kRefusalSeconds = 5;

// Returns the members' addresses that were saved when a process of this host was last in the job.
std::vector<std::string> saved_peers(const GroupOptions& options, const std::string& own) {
  std::vector<std::string> addresses;
  const std::string kept = read_text_if_readable(options.peers_file).value_or("");
  for (const std::string& line : split(kept.substr(0, kept.rfind('\n') + 1), '\n')) {
    try {
      if (line != own && !parse_addresses(line).empty()) addresses.push_back(line);
    } catch (const BadInput&) {
      continue;  // Several processes write this file, so a line may be garbled.
    }
  }
  return addresses;
}

}  // namespace

MembershipRuntime::MembershipRuntime(GroupOptions options, Activity& activity)
    : options_(std::move(options)),
      activity_(activity),
      socket_(open_listener(options_)),
      own_(make_hello(options_, socket_)),
      network_(options_.encrypts_tensors, options_.peer_timeout_seconds) {
  network_.run([&] { start(); });
  if (!socket_) return;
  listener_ = network_.listen(
      std::move(socket_), [this] { return connections_->keys(); },
      [this](SharedChannel caller) { connections_->answer(std::move(caller)); });
}

MembershipRuntime::~MembershipRuntime() {
  listener_.reset();
  network_.run([&] {
    participant_.reset();
    connections_.reset();
  });
  if (unused_mark_ == 0 || !options_.arbiter) return;
  folder_thread_.start([job = unused_mark_, arbiter = options_.arbiter] { arbiter->unmark(job); })
      .wait_for(std::chrono::seconds(1));
}

void MembershipRuntime::start() {
  connections_ = std::make_unique<ConnectionPool>(
      network_, options_, own_,
      ConnectionPool::Hooks{[this](const Hello& caller) { return refusal_for(caller); },
                            [this](const Note& note) { on_note(note); },
                            [this](ProcessId id) {
                              participant_->membership.on_connection_lost(id);
                              catch_up();
                            },
                            [this](const Hello& caller, SharedChannel channel) {
                              participant_->admit(caller, std::move(channel));
                            },
                            [this](const DialResult& result) { on_rendezvous_error(result); }});
  Hello self = own_;
  self.clear_terms();
  self.clear_version();
  const TaskIdentity& task = options_.identity;
  std::vector<std::string> addresses{text_of(task.rendezvous)};
  const std::vector<std::string> kept = saved_peers(options_, self.addresses());
  addresses.insert(addresses.end(), options_.peer_addresses.begin(), options_.peer_addresses.end());
  addresses.insert(addresses.end(), kept.begin(), kept.end());
  participant_ = std::make_unique<Participant>(
      Membership::Options{self, task.workers, task.ps_count, addresses,
                          options_.peer_timeout_seconds, options_.exchange_timeout_seconds,
                          options_.is_elastic, !kept.empty()},
      static_cast<MembershipIo&>(*this), options_.hooks,
      PsClient::Hooks{[this] { activity_.advance(); }, [this] { publish(); },
                      options_.request_stop});
  tick();
}

void MembershipRuntime::tick() {
  if (!participant_) return;
  const double seconds = std::min(since_tick_.lap(), options_.peer_timeout_seconds / 10);
  folder_tasks_.remove_if([](std::future<std::function<void()>>& task) {
    if (!is_ready(task)) return false;
    task.get()();
    return true;
  });
  Membership& membership = participant_->membership;
  membership.set_activity(activity_.read(seconds));
  if (!options_.is_finished) membership.tick(seconds);
  connections_->tick(seconds);
  catch_up();
  const bool is_busy =
      !folder_tasks_.empty() || (!membership.is_member() && since_start_.seconds() < 5);
  network_.after(std::min(is_busy ? 0.005 : 0.05, options_.peer_timeout_seconds / 20),
                 [this] { tick(); });
}

void MembershipRuntime::catch_up() {
  participant_->catch_up();
  const SharedRoster& generation = participant_->generation();
  if (generation && std::exchange(last_generation_, generation) != generation) {
    if (generation->job() == unused_mark_) unused_mark_ = 0;
    connections_->cache_tokens();
    save_peers(*generation);
  }
  publish();
}

void MembershipRuntime::publish() {
  const Membership& membership = participant_->membership;
  const bool has_join_config = membership.roster() && !membership.join_config().empty();
  View view{.generation = participant_->generation(),
            .wants_pause = membership.wants_pause(),
            .disconnected_seconds = membership.disconnected_seconds(),
            .join_config_job = has_join_config ? membership.roster()->job() : 0,
            .ending = was_finished_ ? was_finished_ : membership.ending(),
            .refusal = refusal_};
  if (const PsClient* client = participant_->client_in(view.generation)) {
    view.finished = client->finished();
    view.answered_calls = client->answered_calls();
    view.is_broken = client->fault().has_value();
  }
  const std::lock_guard lock(mutex_);
  view_ = std::move(view);
  changed_.notify_all();
}

MembershipRuntime::View MembershipRuntime::await(
    double seconds, const std::function<bool(const View&)>& is_wanted) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return is_wanted(view_); });
  return view_;
}

void MembershipRuntime::post(std::function<void(Participant&)> work) {
  network_.post([this, work = std::move(work)] { work(*participant_); });
}

void MembershipRuntime::run(const std::function<void(Participant&)>& work) {
  network_.run([&] {
    work(*participant_);
    catch_up();
  });
}

std::string MembershipRuntime::waiting_for() {
  std::string text;
  run([&](Participant& participant) {
    text = participant.membership.waiting_for();
    if (text == "worker 0" && !rendezvous_error_.empty())
      text += fmt::format(" ({})", rendezvous_error_);
  });
  return text;
}

std::optional<Note> MembershipRuntime::refusal_for(const Hello& caller) {
  Note rejection;
  const std::string refusal = incompatibility(own_, caller);
  // Only a member or worker 0 refuses a peer. Between two newcomers, either could be the wrong one.
  if (!refusal.empty() &&
      (participant_->membership.is_member() || options_.identity.is_first_worker())) {
    warn("refusing a peer: " + refusal);
    rejection.set_refusal(refusal);
  }
  rejection.set_is_finished(options_.is_finished && refusal.empty());
  if (refusal.empty() && !options_.is_finished) return std::nullopt;
  return rejection;
}

void MembershipRuntime::on_note(const Note& note) {
  if (note.kind() != Note::REFUSAL) {
    participant_->membership.receive(note);
  } else if (note.is_finished() && !last_generation_) {
    was_finished_ = {ExitStatus::done, "this run has finished", Ending::Printer::another_process};
  } else if (!note.refusal().empty() && !last_generation_) {
    refusal_ = "refused by the job: " + note.refusal();
  }
  catch_up();
}

void MembershipRuntime::on_rendezvous_error(const DialResult& result) {
  rendezvous_error_ = result.error;
  if (!result.is_wrong_key || participant_->membership.roster()) return;
  rendezvous_error_ += ". Give all hosts one $TRAINERD_TOKEN, home folder or --train_dir";
  // A wrong key is not fatal at once. A token may yet appear in the train folder. And unless a
  // person gave the address, another job may be answering there while worker 0 starts.
  const bool is_lasting =
      since_start_.seconds() > std::max(kRefusalSeconds, options_.peer_timeout_seconds);
  if (options_.keyring.places.empty() && (options_.identity.is_by_hand || is_lasting)) {
    refusal_ = "worker 0 at " + rendezvous_error_;
  } else if (is_lasting && logs_only_errors() && !std::exchange(has_logged_refusal_, true)) {
    log_warning_from_any_rank("worker 0 at " + rendezvous_error_);
  }
}

// The saved peers are spread over the roster, so that losing one host does not lose them all.
void MembershipRuntime::save_peers(const Roster& roster) {
  constexpr Index kMaxSavedPeers = 16;
  if (options_.peers_file.empty()) return;
  std::string text;
  const Index count = std::ssize(roster.candidates());
  for (Index i = 0; i < count; i += ceil_div(count, kMaxSavedPeers)) {
    const Hello& candidate = roster[roster.candidates()[i]];
    const Address loopback{"127.0.0.1", candidate.port()};
    text += (candidate.addresses().empty() ? loopback.text() : candidate.addresses()) + '\n';
  }
  std::ignore = peers_file_thread_.start([file = options_.peers_file, text] {
    File kept = File::for_updating(file);
    kept.write(text);
    kept.truncate(std::ssize(text));
  });
}

void MembershipRuntime::send(const Hello& to, const Note& note) {
  if (to.id() != own_.id()) connections_->send(to, note);
}

SharedChannel MembershipRuntime::connect(const Hello& server, const Hello& hello) {
  return connections_->connect(server, hello);
}

void MembershipRuntime::probe_folder(JobId job, bool creates_job) {
  if (creates_job) unused_mark_ = job;
  folder_tasks_.push_back(folder_thread_.start([=, this, arbiter = options_.arbiter] {
    if (arbiter && creates_job) arbiter->mark(job);
    const bool is_there = arbiter && arbiter->has_mark(job);
    const bool lacks_links = is_there && !arbiter->can_decide(job);
    return std::function<void()>(
        [=, this] { participant_->membership.on_folder_probed(job, is_there, lacks_links); });
  }));
}

void MembershipRuntime::offer(JobId job, Index number, const wire::Change& change) {
  using Answer = Membership::FolderAnswer;
  folder_tasks_.push_back(folder_thread_.start([=, this, arbiter = options_.arbiter] {
    Answer answer = Answer::failed;
    wire::Change kept;
    std::string fault;
    try {
      const std::optional<std::string> bytes =
          arbiter->offer(job, number, change.SerializeAsString());
      if (bytes) kept = parsed<wire::Change>(*bytes);
      answer = bytes ? Answer::decided : Answer::gone;
    } catch (const FolderGone& gone) {
      return std::function<void()>([this, ending = Ending{gone.status(), gone.what()}] {
        participant_->membership.end(ending);
      });
    } catch (const Failure& failure) {
      fault = failure.what();
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    return std::function<void()>([=, this] {
      if (!std::exchange(has_logged_folder_error_, !fault.empty()) && !fault.empty()) {
        warn(fault + ". The job cannot regroup until that works");
      }
      participant_->membership.on_folder_decision(job, number, answer, kept);
    });
  }));
}

bool MembershipRuntime::has_died(const Hello& process) {
  return process.pid() > 0 && kill(static_cast<pid_t>(process.pid()), 0) != 0 && errno == ESRCH;
}

void MembershipRuntime::warn(const std::string& text) {
  logs_only_errors() ? log_warning_from_any_rank(text) : log_warning(text);
}

void MembershipRuntime::print_error(const std::string& text) { log_error(text); }

}  // namespace trainerd::inline comm
