#include "comm/group/party.h"

#include "base/log.h"
#include "base/text.h"
#include "comm/group/introduction.h"

namespace trainerd {
namespace {

using wire::Hello;
using wire::Note;

constexpr double kRefusalSeconds = 5;

// Of the other members, when a process of this host was last in the job.
std::vector<std::string> kept_doors(const GroupOptions& options, const std::string& own) {
  std::vector<std::string> doors;
  const std::string kept = read_text_if_readable(options.doors_file).value_or("");
  for (const std::string& line : split(kept.substr(0, kept.rfind('\n') + 1), '\n')) {
    try {
      if (line != own && !parse_addresses(line).empty()) doors.push_back(line);
    } catch (const BadInput&) {
      continue;  // Several processes write there.
    }
  }
  return doors;
}

}  // namespace

Party::Party(GroupOptions options, Activity& activity)
    : options_(std::move(options)),
      activity_(activity),
      door_(open_door(options_)),
      own_(introduce(options_, door_)),
      network_(options_.encrypts_tensors) {
  network_.run([&] { start(); });
  if (!door_) return;
  listener_ = network_.listen(
      std::move(door_), [this] { return switchboard_->keys(); },
      [this](SharedChannel caller) { switchboard_->answer(std::move(caller)); });
}

Party::~Party() {
  listener_.reset();
  network_.run([&] {
    participant_.reset();
    switchboard_.reset();
  });
  if (unused_mark_ == 0 || !options_.arbiter) return;
  folder_crew_.start([job = unused_mark_, arbiter = options_.arbiter] { arbiter->unmark(job); })
      .wait_for(std::chrono::seconds(1));
}

void Party::start() {
  switchboard_ = std::make_unique<Switchboard>(
      network_, options_, own_,
      Switchboard::Hooks{[this](const Hello& caller) { return vet(caller); },
                         [this](const Note& note) { hear(note); },
                         [this](ProcessId id) {
                           participant_->membership.lose(id);
                           catch_up();
                         },
                         [this](const Hello& caller, SharedChannel channel) {
                           participant_->admit(caller, std::move(channel));
                         },
                         [this](const CallFault& fault) { hear_lobby_fault(fault); }});
  Hello self = own_;
  self.clear_terms();
  self.clear_version();
  const Seat& seat = options_.seat;
  std::vector<std::string> doors{text_of(seat.lobby)};
  const std::vector<std::string> kept = kept_doors(options_, self.addresses());
  doors.insert(doors.end(), options_.doors.begin(), options_.doors.end());
  doors.insert(doors.end(), kept.begin(), kept.end());
  participant_ = std::make_unique<Participant>(
      Membership::Options{self, seat.workers, seat.ps_count, doors, options_.timeout_seconds,
                          options_.patience_seconds, options_.carries_on, !kept.empty()},
      static_cast<World&>(*this), options_.hooks,
      Client::Hooks{[this] { activity_.advance(); }, [this] { publish(); }, options_.request_stop});
  tick();
}

void Party::tick() {
  if (!participant_) return;
  const double seconds = std::min(since_tick_.lap(), options_.timeout_seconds / 10);
  errands_.remove_if([](std::future<std::function<void()>>& errand) {
    if (!is_ready(errand)) return false;
    errand.get()();
    return true;
  });
  Membership& membership = participant_->membership;
  membership.set_activity(activity_.read(seconds));
  if (!options_.is_finished) membership.tick(seconds);
  switchboard_->tick(seconds);
  catch_up();
  const bool is_busy = !errands_.empty() || (!membership.is_member() && since_start_.seconds() < 5);
  network_.after(std::min(is_busy ? 0.005 : 0.05, options_.timeout_seconds / 20),
                 [this] { tick(); });
}

void Party::catch_up() {
  participant_->catch_up();
  const SharedRoster& generation = participant_->generation();
  if (generation && std::exchange(last_generation_, generation) != generation) {
    if (generation->job() == unused_mark_) unused_mark_ = 0;
    switchboard_->keep_tokens();
    keep_doors(*generation);
  }
  publish();
}

void Party::publish() {
  const Membership& membership = participant_->membership;
  View view{.generation = participant_->generation(),
            .wants_pause = membership.wants_pause(),
            .adrift_seconds = membership.adrift_seconds(),
            .briefed_job = membership.briefing().empty() || !membership.roster()
                               ? 0
                               : membership.roster()->job(),
            .ending = was_finished_ ? was_finished_ : membership.ending(),
            .refusal = refusal_};
  if (const Client* client = participant_->client_in(view.generation)) {
    view.finished = client->finished();
    view.answered_calls = client->answered_calls();
    view.is_broken = client->fault().has_value();
  }
  const std::lock_guard lock(mutex_);
  view_ = std::move(view);
  changed_.notify_all();
}

Party::View Party::await(double seconds, const std::function<bool(const View&)>& is_wanted) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return is_wanted(view_); });
  return view_;
}

void Party::post(std::function<void(Participant&)> work) {
  network_.post([this, work = std::move(work)] { work(*participant_); });
}

void Party::run(const std::function<void(Participant&)>& work) {
  network_.run([&] {
    work(*participant_);
    catch_up();
  });
}

std::string Party::awaited() {
  std::string text;
  run([&](Participant& participant) {
    text = participant.membership.awaited();
    if (text == "worker 0" && !lobby_fault_.empty()) text += fmt::format(" ({})", lobby_fault_);
  });
  return text;
}

std::optional<Note> Party::vet(const Hello& caller) {
  Note last_word;
  const std::string refusal = difference(own_, caller);
  // Between two outsiders it is not known which is wrong.
  if (!refusal.empty() && (participant_->membership.is_member() || options_.seat.is_founder())) {
    warn("refusing a peer: " + refusal);
    last_word.set_refusal(refusal);
  }
  last_word.set_is_finished(options_.is_finished && refusal.empty());
  if (refusal.empty() && !options_.is_finished) return std::nullopt;
  return last_word;
}

void Party::hear(const Note& note) {
  if (note.kind() != Note::REFUSAL) {
    participant_->membership.receive(note);
  } else if (note.is_finished() && !last_generation_) {
    was_finished_ = {ExitStatus::done, "this run has finished", true};
  } else if (!note.refusal().empty() && !last_generation_) {
    refusal_ = "refused by the job: " + note.refusal();
  }
  catch_up();
}

void Party::hear_lobby_fault(const CallFault& fault) {
  lobby_fault_ = fault.text;
  if (!fault.is_wrong_key || participant_->membership.roster()) return;
  lobby_fault_ += ". Give all hosts one $TRAINERD_TOKEN, home folder or --train_dir";
  // A token may yet appear in the train folder. And unless a person gave the address, another job
  // may be answering there while worker 0 starts.
  const bool is_lasting = since_start_.seconds() > kRefusalSeconds;
  if (options_.keyring.places.empty() && (options_.seat.is_by_hand || is_lasting)) {
    refusal_ = "worker 0 at " + lobby_fault_;
  } else if (is_lasting && logs_only_errors() && !std::exchange(has_told_refusal_, true)) {
    log_warning_from_any_rank("worker 0 at " + lobby_fault_);
  }
}

// A few from all over the roster, so that no one host's loss leaves none.
void Party::keep_doors(const Roster& roster) {
  constexpr Index kMostDoors = 16;
  if (options_.doors_file.empty()) return;
  std::string text;
  const Index count = std::ssize(roster.heirs());
  for (Index i = 0; i < count; i += ceil_div(count, kMostDoors)) {
    const Hello& heir = roster[roster.heirs()[i]];
    text +=
        (heir.addresses().empty() ? Address{"127.0.0.1", heir.port()}.text() : heir.addresses());
    text += '\n';
  }
  std::ignore = doors_crew_.start([file = options_.doors_file, text] {
    File kept = File::for_updating(file);
    kept.write(text);
    kept.truncate(std::ssize(text));
  });
}

void Party::send(const Hello& to, const Note& note) {
  if (to.id() != own_.id()) switchboard_->send(to, note);
}

SharedChannel Party::connect(const Hello& server, const Hello& hello) {
  return switchboard_->connect(server, hello);
}

void Party::look_for_folder(JobId job, bool founds_it) {
  if (founds_it) unused_mark_ = job;
  errands_.push_back(folder_crew_.start([=, this, arbiter = options_.arbiter] {
    if (arbiter && founds_it) arbiter->mark(job);
    const bool is_there = arbiter && arbiter->has_mark(job);
    return std::function<void()>(
        [=, this] { participant_->membership.find_folder(job, is_there); });
  }));
}

void Party::offer(JobId job, Index number, const wire::Change& change) {
  using Answer = Membership::FolderAnswer;
  errands_.push_back(folder_crew_.start([=, this, arbiter = options_.arbiter] {
    Answer answer = Answer::failed;
    wire::Change kept;
    std::string fault;
    try {
      const std::optional<std::string> bytes =
          arbiter->offer(job, number, change.SerializeAsString());
      if (bytes) kept = parsed<wire::Change>(*bytes);
      answer = bytes ? Answer::decided : Answer::gone;
    } catch (const Failure& failure) {
      fault = failure.what();
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    return std::function<void()>([=, this] {
      if (!std::exchange(has_told_folder_fault_, !fault.empty()) && !fault.empty()) {
        warn(fault + ". The job cannot regroup until that works");
      }
      participant_->membership.hear_folder(job, number, answer, kept);
    });
  }));
}

bool Party::has_died(const Hello& process) { return is_gone_from_this_machine(process); }

void Party::warn(const std::string& text) {
  logs_only_errors() ? log_warning_from_any_rank(text) : log_warning(text);
}

}  // namespace trainerd
