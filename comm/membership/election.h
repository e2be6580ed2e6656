// A generation's members choose its successor by single-decree Paxos. If the train folder is the
// arbiter, only the first phase runs, to find out which members are still there.
#pragma once

#include <optional>
#include <set>

#include "comm/membership/roster.h"

namespace trainerd::inline comm {

// Returns the votes that make a majority. Exactly half is enough if a member was known to be dead
// before the ballot began, since two disjoint halves cannot each vote after a death in the other.
inline int majority(int members, bool knows_of_death) {
  return (members - (knows_of_death ? 1 : 0)) / 2 + 1;
}

// A Voter is the Paxos acceptor that every member runs.
class Voter {
 public:
  // Fills in the vote that answers a POLL or a PROPOSE.
  void answer(const wire::Note& request, wire::Note& vote) {
    if (request.ballot() >= promised_) {
      promised_ = request.ballot();
      if (request.kind() == wire::Note::PROPOSE) {
        accepted_ = promised_;
        change_ = request.change();
      }
    }
    vote.set_ballot(promised_);
    vote.set_accepted(accepted_);
    if (accepted_ > 0 && request.kind() == wire::Note::POLL) *vote.mutable_change() = change_;
  }
  Index promised() const { return promised_; }

 private:
  Index promised_ = 0;
  Index accepted_ = 0;
  wire::Change change_;
};

// An Election is the coordinator's count of the votes in one ballot.
class Election {
 public:
  Election(Index ballot, int quorum, bool knows_of_death)
      : ballot_(ballot), quorum_(quorum), knows_of_death_(knows_of_death) {}

  void count(const wire::Note& vote) {
    if (vote.ballot() != ballot_) return;
    if (vote.accepted() == ballot_) {
      accepters_.insert(vote.sender());
      return;
    }
    if (vote.accepted() > highest_accepted_) {
      highest_accepted_ = vote.accepted();
      earlier_ = vote.change();
    }
    voters_.insert(vote.sender());
  }

  Index ballot() const { return ballot_; }
  bool knows_of_death() const { return knows_of_death_; }
  bool has_voted(ProcessId member) const { return voters_.contains(member); }
  bool may_propose() const { return std::ssize(voters_) >= quorum_; }
  // A change that a voter accepted earlier may have been chosen, so no other may be proposed.
  const std::optional<wire::Change>& earlier() const { return earlier_; }
  bool has_chosen() const { return std::ssize(accepters_) >= quorum_; }

 private:
  Index ballot_;
  int quorum_;
  bool knows_of_death_;
  std::set<ProcessId> voters_;
  std::set<ProcessId> accepters_;
  Index highest_accepted_ = 0;
  std::optional<wire::Change> earlier_;
};

}  // namespace trainerd::inline comm
