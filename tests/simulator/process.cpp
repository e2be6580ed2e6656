#include "tests/simulator/process.h"

namespace trainerd::simulated {

Process::Process(Cluster& cluster, int seat, const wire::Hello& hello)
    : self(hello),
      cluster_(cluster),
      wires_(cluster.wires),
      trainer_(cluster, *this, participant),
      last_tick_(wires_.now) {
  place = seat;
  const Shape& shape = cluster.shape;
  Membership::Options options{
      self, shape.workers, shape.ps_count, {std::to_string(shape.ps_count)}, kTimeout};
  const int seats =
      std::max<int>(shape.workers + shape.ps_count, static_cast<int>(cluster.seats.size()));
  for (int other = 0; other < std::min(seats, 80); ++other) {
    if (other != seat) options.doors.push_back(std::to_string(other));
  }
  participant.emplace(options, static_cast<World&>(*this),
                      ServerHooks{nullptr, [] { return false; }},
                      Client::Hooks{[] {}, [] {}, [] {}});
  wires_.after(0, this, [this] { tick(); });
}

void Process::tick() {
  participant->membership.tick(wires_.now - std::exchange(last_tick_, wires_.now));
  wires_.after(wires_.chance.between(0.05, 0.15), this, [this] { tick(); });
}

void Process::react() {
  participant->catch_up();
  const Membership& membership = participant->membership;
  if (membership.roster() && std::exchange(known_, membership.roster()) != known_) {
    if (!cluster_.history.eras().contains({known_->job(), known_->number()})) {
      cluster_.trace(fmt::format("job {} generation {}, by {}: {}", known_->job(), known_->number(),
                                 name_of(self), known_->whole().reason()));
    }
    cluster_.history.installed(known_);
    if (cluster_.on_install) cluster_.on_install(*this);
  }
  if (is_leaving && !membership.is_member()) return cluster_.kill(*this, false);
  if (!self.is_ps()) trainer_.go_on();
}

void Process::die() {
  participant.reset();
  for (const ProcessId id : std::exchange(linked_, {})) hear_of_death(*cluster_.with_id(id), *this);
}

void Process::hear_of_death(Process& listener, Process& dead) {
  if (dead.has_vanished || !wires_.reaches(dead, listener)) return;
  wires_.after(wires_.delay(dead, 60), &listener,
               [&] { listener.participant->membership.lose(dead.self.id()); });
}

void Process::send(const wire::Hello& to, const wire::Note& note) {
  const int door = to.id() == 0 ? std::stoi(to.addresses()) : 0;
  Process* target = to.id() != 0                        ? cluster_.with_id(to.id())
                    : door < std::ssize(cluster_.seats) ? cluster_.seats[door]
                                                        : nullptr;
  const auto bytes = static_cast<Index>(note.ByteSizeLong());
  note_bytes += bytes;
  if (target == nullptr || target == this || !wires_.reaches(*this, *target)) return;
  if (target->is_dead) return hear_of_death(*this, *target);
  linked_.insert(target->self.id());
  target->linked_.insert(self.id());
  // A note that is not lost may come twice.
  for (int copy = 0; copy < 2 && wires_.chance.comes(copy == 0 ? 1 - wires_.loss : wires_.loss);
       ++copy) {
    wires_.after(wires_.delay(*this, bytes), target, [target, note, bytes] {
      target->note_bytes += bytes;
      target->participant->membership.receive(note);
    });
  }
}

SharedChannel Process::connect(const wire::Hello& server, const wire::Hello& hello) {
  Process& target = *cluster_.with_id(server.id());
  return wires_.connect(*this, target, [&target, hello](SharedChannel channel) {
    target.participant->admit(hello, std::move(channel));
  });
}

void Process::look_for_folder(JobId job, bool founds_it) {
  wires_.after(wires_.chance.between(0, cluster_.folder.longest_delay), this, [=, this] {
    if (founds_it) cluster_.folder.marks.insert(job);
    participant->membership.find_folder(
        job, cluster_.shape.shares_folder && cluster_.folder.marks.contains(job));
  });
}

// The link may reach the disk although its maker has frozen or died since.
void Process::offer(JobId job, Index number, const wire::Change& change) {
  using Answer = Membership::FolderAnswer;
  Folder& folder = cluster_.folder;
  wires_.after(wires_.chance.between(0, folder.longest_delay), nullptr, [=, this, &folder] {
    Answer answer = Answer::gone;
    wire::Change kept;
    if (folder.marks.contains(job)) {
      kept = folder.generations.try_emplace({job, number}, change).first->second;
      answer = wires_.chance.comes(wires_.loss) ? Answer::failed : Answer::decided;
    }
    wires_.after(wires_.chance.between(0, folder.longest_delay), this,
                 [=, this] { participant->membership.hear_folder(job, number, answer, kept); });
  });
}

bool Process::has_died(const wire::Hello& process) {
  return cluster_.with_id(process.id())->is_dead;
}

}  // namespace trainerd::simulated
