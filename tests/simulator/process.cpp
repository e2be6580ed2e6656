#include "tests/simulator/process.h"

namespace trainerd::simulated {

Process::Process(Cluster& cluster, int own_slot, const wire::Hello& hello)
    : self(hello),
      cluster_(cluster),
      network_(cluster.network),
      trainer_(cluster, *this, participant),
      last_tick_(network_.now) {
  slot = own_slot;
  const JobShape& shape = cluster.shape;
  Membership::Options options{
      self, shape.workers, shape.ps_count, {std::to_string(shape.ps_count)}, kTimeout};
  const int slots =
      std::max<int>(shape.workers + shape.ps_count, static_cast<int>(cluster.slots.size()));
  for (int other = 0; other < std::min(slots, 80); ++other) {
    if (other != own_slot) options.peer_addresses.push_back(std::to_string(other));
  }
  if (cluster.options.bug == PlantedBug::quorum) {
    options.quorum = [](int /*members*/, bool /*knows_of_death*/) { return 0; };
  }
  participant.emplace(options, static_cast<MembershipIo&>(*this),
                      ServerHooks{nullptr, [] { return false; }},
                      PsClient::Hooks{[] {}, [] {}, [] {}});
  network_.after(0, this, [this] { tick(); });
}

void Process::tick() {
  participant->membership.tick(network_.now - std::exchange(last_tick_, network_.now));
  network_.after(network_.random.between(0.05, 0.15), this, [this] { tick(); });
}

// A planted bug rewrites a message's generation number so that it passes the receiver's check.
void Process::deliver(wire::Note note) {
  using Note = wire::Note;
  Membership& membership = participant->membership;
  const SharedRoster roster = membership.roster();
  const PlantedBug bug =
      roster && note.job() == roster->job() ? cluster_.options.bug : PlantedBug::none;
  if (bug == PlantedBug::late_news && note.kind() == Note::NEWS && note.has_change()) {
    note.set_generation(roster->number() + 1);
  }
  const bool is_between_members = note.kind() >= Note::BEAT && note.kind() <= Note::VOTE;
  if (bug == PlantedBug::generation && is_between_members && membership.is_member()) {
    if (note.generation() < roster->number()) membership.receive(note);  // It sends the news.
    note.set_generation(roster->number());
  }
  membership.receive(note);
}

void Process::admit(wire::Hello hello, SharedChannel channel) {
  if (cluster_.options.bug == PlantedBug::generation && participant->generation()) {
    hello.set_generation(std::max(hello.generation(), participant->generation()->number()));
  }
  participant->admit(hello, std::move(channel));
}

void Process::react() {
  participant->catch_up();
  const Membership& membership = participant->membership;
  if (membership.roster() && std::exchange(known_, membership.roster()) != known_) {
    if (!cluster_.history.generations().contains({known_->job(), known_->number()})) {
      cluster_.trace(fmt::format("job {} generation {}, by {}: {}", known_->job(), known_->number(),
                                 name_of(self), known_->whole().reason()));
    }
    cluster_.history.installed(known_);
    if (cluster_.on_install) cluster_.on_install(*this);
  }
  if (is_leaving && !membership.is_member()) return cluster_.kill(*this, false);
  if (!self.is_ps()) trainer_.advance();
}

void Process::die() {
  participant.reset();
  for (const ProcessId id : std::exchange(linked_, {})) report_death(*cluster_.with_id(id), *this);
}

void Process::report_death(Process& listener, Process& dead) {
  if (dead.has_vanished || !network_.reaches(dead, listener)) return;
  network_.after(network_.delay(dead, 60), &listener,
                 [&] { listener.participant->membership.on_connection_lost(dead.self.id()); });
}

void Process::send(const wire::Hello& to, const wire::Note& note) {
  const int slot_wanted = to.id() == 0 ? std::stoi(to.addresses()) : 0;
  Process* target = to.id() != 0                               ? cluster_.with_id(to.id())
                    : slot_wanted < std::ssize(cluster_.slots) ? cluster_.slots[slot_wanted]
                                                               : nullptr;
  const auto bytes = static_cast<Index>(note.ByteSizeLong());
  note_bytes += bytes;
  if (target == nullptr || target == this || !network_.reaches(*this, *target)) return;
  if (target->is_dead) return report_death(*this, *target);
  linked_.insert(target->self.id());
  target->linked_.insert(self.id());
  // A note that is not lost may arrive twice.
  for (int copy = 0;
       copy < 2 && network_.random.chance(copy == 0 ? 1 - network_.loss : network_.loss); ++copy) {
    network_.after(network_.delay(*this, bytes), target, [target, note, bytes] {
      target->note_bytes += bytes;
      target->deliver(note);
    });
  }
}

SharedChannel Process::connect(const wire::Hello& server, const wire::Hello& hello) {
  Process& target = *cluster_.with_id(server.id());
  return network_.connect(*this, target, [&target, hello](SharedChannel channel) {
    target.admit(hello, std::move(channel));
  });
}

void Process::probe_folder(JobId job, bool creates_job) {
  network_.after(network_.random.between(0, cluster_.folder.longest_delay), this, [=, this] {
    if (creates_job) cluster_.folder.marks.insert(job);
    participant->membership.on_folder_probed(
        job, cluster_.shape.shares_folder && cluster_.folder.marks.contains(job));
  });
}

// An offer may reach the disk even though its sender has since frozen or died.
void Process::offer(JobId job, Index number, const wire::Change& change) {
  using Answer = Membership::FolderAnswer;
  Folder& folder = cluster_.folder;
  network_.after(network_.random.between(0, folder.longest_delay), nullptr, [=, this, &folder] {
    Answer answer = Answer::gone;
    wire::Change kept;
    if (folder.marks.contains(job)) {
      kept = folder.generations.try_emplace({job, number}, change).first->second;
      answer = network_.random.chance(network_.loss) ? Answer::failed : Answer::decided;
    }
    network_.after(network_.random.between(0, folder.longest_delay), this, [=, this] {
      participant->membership.on_folder_decision(job, number, answer, kept);
    });
  });
}

bool Process::has_died(const wire::Hello& process) {
  return cluster_.with_id(process.id())->is_dead;
}

}  // namespace trainerd::simulated
