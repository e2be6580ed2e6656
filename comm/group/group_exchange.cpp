#include "comm/agree.h"
#include "comm/group/group.h"
#include "comm/group/party.h"

namespace trainerd {
namespace {

using View = Party::View;

constexpr double kLookSeconds = 0.1;

Generation describe(const Roster& roster, ProcessId own) {
  const wire::Hello& self = roster[roster.place_of(own)];
  Generation generation{.job = roster.job(),
                        .number = roster.number(),
                        .since = std::max<Index>(self.since(), 1),
                        .cause = roster.whole().cause(),
                        .reason = roster.whole().reason(),
                        .first_workers = roster.whole().first_workers(),
                        .sees_folder = self.sees_folder()};
  for (const wire::Hello& member : roster) {
    generation.members.push_back({member.is_ps(), member.index(), member.host(), member.pid()});
  }
  for (const int place : roster.servers()) {
    generation.servers = 31 * generation.servers + roster[place].id() + roster[place].since();
  }
  return generation;
}

// The waiting side of a Party.
class GroupExchange final : public Exchange, public Store, public Group {
 public:
  explicit GroupExchange(GroupOptions options) : party_(std::move(options), activity) {}

  int rank() const override { return is_alone() ? 0 : roster_->place_of(party_.id()); }
  int size() const override { return is_alone() ? 1 : roster_->workers(); }
  void set_timeout(Seconds timeout) override { timeout_ = timeout; }
  Store* store() override { return is_alone() ? nullptr : this; }
  Group* group() override { return this; }

  Ticket start(const Collective& collective) override {
    if (is_alone()) return lone_->start(collective);
    with_client([=](Client& client) { client.start(collective); });
    return ++started_;
  }

  void wait(Ticket ticket) override {
    if (is_alone()) return check();
    await([=](const View& view) { return view.finished >= ticket; });
  }

  void call(std::span<const Call> calls, const std::string& recipe) override {
    with_client([=](Client& client) { client.start(calls, recipe); });
    await([count = calls_ += std::ssize(calls)](const View& view) {
      return view.answered_calls == count;
    });
  }

  bool is_interrupted() override { return !works_alone_ && roster_ && is_over(party_.view()); }
  void check() override {
    if (is_interrupted()) give_up();
  }

  void abort() noexcept override {
    party_.run([&](Participant& participant) {
      if (Client* client = participant.client_in(roster_)) client->abort();
    });
  }

  // The first to say so ends the job, so all first show that they need no more of it.
  void leave(const Ending& ending) override {
    try {
      if (roster_ && rank() < size()) gather(*this, 0);
    } catch (const std::exception&) {
      // All had come to this end before.
    }
    end(ending);
  }

  bool enter(double seconds) override {
    const auto has_news = [&](const View& view) {
      return view.ending || view.refusal || (view.generation && view.generation != roster_);
    };
    activity.set_waiting(true);
    const View view = party_.await(seconds, [&](const View& now) {
      return has_news(now) || (now.briefed_job != 0 && now.briefed_job != ready_for_);
    });
    activity.set_waiting(false);
    if (view.refusal) throw BadInput("{}", *view.refusal);
    if (view.ending) throw PeerFailure(*view.ending);
    if (!has_news(view)) return false;
    roster_ = view.generation;
    generation_ = describe(*roster_, party_.id());
    started_ = calls_ = 0;
    return true;
  }

  const Generation& generation() const override { return generation_; }
  bool is_member() const override { return party_.view().generation != nullptr; }
  double adrift_seconds() const override { return party_.view().adrift_seconds; }
  std::string awaited() override { return party_.awaited(); }

  std::optional<Briefing> briefing() const override {
    std::optional<Briefing> briefing;
    party_.run([&](const Participant& participant) {
      const Membership& membership = participant.membership;
      if (!membership.roster() || membership.briefing().empty()) return;
      const JobId job = membership.roster()->job();
      if (job != ready_for_) briefing = {job, membership.briefing()};
    });
    return briefing;
  }
  void set_briefing(const Briefing& briefing) override {
    ready_for_ = briefing.job;
    party_.run([&](Participant& it) { it.membership.set_briefing(briefing.job, briefing.text); });
  }
  void work_alone(const std::function<void()>& work) override {
    works_alone_ = true;
    const std::shared_ptr<void> restore(nullptr, [&](void* /*none*/) { works_alone_ = false; });
    work();
  }

  bool wants_pause() const override { return party_.view().wants_pause; }
  void pause() override {
    party_.run([&](Participant& participant) {
      if (participant.generation() == roster_) participant.membership.pause();
    });
  }
  void retire() override {
    party_.run([](Participant& participant) { participant.membership.retire(); });
  }
  void end(const Ending& ending) override {
    party_.run([&](Participant& participant) { participant.membership.end(ending); });
  }

  Index received_bytes() override {
    Index bytes = 0;
    party_.run([&](const Participant& participant) { bytes = participant.received_bytes(); });
    return bytes;
  }

 private:
  bool is_alone() const { return works_alone_ || !roster_ || roster_->size() == 1; }

  void with_client(std::function<void(Client&)> work) {
    party_.post([roster = roster_, work = std::move(work)](Participant& participant) {
      if (Client* client = participant.client_in(roster)) work(*client);
    });
  }

  // A side that can neither reach the others nor go on without them sees no other sign.
  bool is_stranded(const View& view) const {
    return view.adrift_seconds > 3 * party_.options().timeout_seconds;
  }
  bool is_over(const View& view) const {
    return view.ending || view.generation != roster_ || view.is_broken || is_stranded(view);
  }

  // The coordinator ends a wait for a worker that gets nowhere. This limit is for when all wait.
  void await(const std::function<bool(const View&)>& is_answered) {
    const auto is_done = [&](const View& view) {
      return view.generation == roster_ && is_answered(view);
    };
    activity.set_waiting(true);
    View view;
    // NOLINTNEXTLINE(bugprone-float-loop-counter): a look more or less does not matter.
    for (double waited = 0; waited < 2 * timeout_.count() + 10; waited += kLookSeconds) {
      const Index before = view.finished + view.answered_calls;
      view =
          party_.await(kLookSeconds, [&](const View& now) { return is_done(now) || is_over(now); });
      if (is_done(view) || is_over(view)) break;
      if (view.finished + view.answered_calls != before) waited = 0;
    }
    activity.set_waiting(false);
    if (!is_done(view)) give_up();
  }

  [[noreturn]] void give_up() {
    abort();
    const double seconds = party_.options().carries_on ? 0 : 4 * party_.options().timeout_seconds;
    const View view = party_.await(seconds, [](const View& now) { return now.ending.has_value(); });
    if (view.ending) throw PeerFailure(*view.ending);
    if (party_.options().carries_on) throw Regrouping();
    throw Failure("the job's other processes cannot be reached");
  }

  mutable Party party_;
  std::unique_ptr<Exchange> lone_ = make_lone_exchange();
  Seconds timeout_ = std::chrono::minutes(30);
  bool works_alone_ = false;
  JobId ready_for_ = 0;

  SharedRoster roster_;
  Generation generation_;
  Ticket started_ = 0;
  Index calls_ = 0;
};

}  // namespace

std::unique_ptr<Exchange> make_group_exchange(GroupOptions options) {
  return std::make_unique<GroupExchange>(std::move(options));
}

}  // namespace trainerd
