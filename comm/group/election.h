#pragma once

#include <optional>
#include <set>

#include "comm/group/roster.h"

namespace trainerd {

// A generation's members choose its successor by single-decree Paxos. Where the train folder
// decides, only the first phase runs, as a roll call.

// A member's part.
class Voter {
 public:
  // To a POLL or a PROPOSE.
  void answer(const wire::Note& call, wire::Note& vote) {
    if (call.ballot() >= promised_) {
      promised_ = call.ballot();
      if (call.kind() == wire::Note::PROPOSE) {
        accepted_ = promised_;
        change_ = call.change();
      }
    }
    vote.set_ballot(promised_);
    vote.set_accepted(accepted_);
    if (accepted_ > 0 && call.kind() == wire::Note::POLL) *vote.mutable_change() = change_;
  }
  Index promised() const { return promised_; }

 private:
  Index promised_ = 0;
  Index accepted_ = 0;
  wire::Change change_;
};

// The coordinator's part, for one ballot.
//
// Exactly half is a quorum if a member was known to be dead before the ballot began. Two halves
// with no member in common would each have voted after a death in the other, which cannot be.
class Election {
 public:
  Election(Index ballot, int members, bool knows_of_death)
      : ballot_(ballot), members_(members), knows_of_death_(knows_of_death) {}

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
  bool may_propose() const { return is_quorum(std::ssize(voters_)); }
  // It may have been chosen already, so it must be proposed in place of any other.
  const std::optional<wire::Change>& earlier() const { return earlier_; }
  bool has_chosen() const { return is_quorum(std::ssize(accepters_)); }

 private:
  bool is_quorum(Index count) const { return 2 * count + (knows_of_death_ ? 1 : 0) > members_; }

  Index ballot_;
  int members_;
  bool knows_of_death_;
  std::set<ProcessId> voters_;
  std::set<ProcessId> accepters_;
  Index highest_accepted_ = 0;
  std::optional<wire::Change> earlier_;
};

}  // namespace trainerd
