#include "comm/collectives.h"
#include "comm/membership/group.h"
#include "comm/membership/runtime.h"

namespace trainerd::inline comm {
namespace {

using View = MembershipRuntime::View;

constexpr double kPollSeconds = 0.1;

Generation describe(const Roster& roster, ProcessId own, bool is_elastic) {
  const wire::Hello& self = roster[roster.rank_of(own)];
  Generation generation{.job = roster.job(),
                        .number = roster.number(),
                        .since = std::max<Index>(self.since(), 1),
                        .cause = roster.whole().cause(),
                        .reason = roster.whole().reason(),
                        .first_workers = roster.whole().first_workers(),
                        .sees_folder = self.sees_folder(),
                        .is_elastic = is_elastic,
                        .folder_decides = roster.whole().folder_decides()};
  for (const wire::Hello& member : roster) {
    generation.members.push_back({member.is_ps(), member.index(), member.host(), member.pid(),
                                  member.sees_folder(), member.lacks_links()});
  }
  for (const int rank : roster.servers()) {
    generation.servers = 31 * generation.servers + roster[rank].id() + roster[rank].since();
  }
  return generation;
}

// GroupExchange is the blocking interface that the trainer's thread has to a MembershipRuntime.
class GroupExchange final : public Exchange, public ParameterStore, public Group {
 public:
  explicit GroupExchange(GroupOptions options) : runtime_(std::move(options), activity) {}

  int rank() const override { return is_alone() ? 0 : roster_->rank_of(runtime_.id()); }
  int size() const override { return is_alone() ? 1 : roster_->workers(); }
  void set_timeout(Seconds timeout) override { timeout_ = timeout; }
  ParameterStore* store() override { return is_alone() ? nullptr : this; }
  Group* group() override { return this; }

  Ticket start(const Collective& collective) override {
    if (is_alone()) return single_worker_->start(collective);
    with_client([=](PsClient& client) { client.start(collective); });
    return ++started_;
  }

  void wait(Ticket ticket) override {
    if (is_alone()) return check();
    await([=](const View& view) { return view.finished >= ticket; });
  }

  void call(std::span<const Call> calls, const std::string& recipe) override {
    with_client([=](PsClient& client) { client.start(calls, recipe); });
    await([count = calls_ += std::ssize(calls)](const View& view) {
      return view.answered_calls == count;
    });
  }

  bool is_interrupted() override { return !works_alone_ && roster_ && is_over(runtime_.view()); }
  void check() override {
    if (is_interrupted()) give_up();
  }

  void abort() noexcept override {
    runtime_.run([&](Participant& participant) {
      if (PsClient* client = participant.client_in(roster_)) client->abort();
    });
  }

  // The first process to call `end` ends the job, so a barrier first lets all finish their work.
  void leave(const Ending& ending) override {
    try {
      if (roster_ && rank() < size()) all_gather(*this, 0);
    } catch (const std::exception&) {
      // The barrier may fail, since all had already agreed to end.
    }
    end(ending);
  }

  bool enter(double seconds) override {
    const auto has_news = [&](const View& view) {
      return view.ending || view.refusal || (view.generation && view.generation != roster_);
    };
    activity.set_waiting(true);
    const View view = runtime_.await(seconds, [&](const View& now) {
      return has_news(now) || (now.join_config_job != 0 && now.join_config_job != ready_for_);
    });
    activity.set_waiting(false);
    if (view.refusal) throw BadInput("{}", *view.refusal);
    if (view.ending) throw PeerFailure(*view.ending);
    if (!has_news(view)) return false;
    roster_ = view.generation;
    generation_ = describe(*roster_, runtime_.id(), runtime_.options().is_elastic);
    started_ = calls_ = 0;
    return true;
  }

  const Generation& generation() const override { return generation_; }
  bool is_member() const override { return runtime_.view().generation != nullptr; }
  double disconnected_seconds() const override { return runtime_.view().disconnected_seconds; }
  std::string waiting_for() override { return runtime_.waiting_for(); }

  std::optional<JoinConfig> join_config() const override {
    std::optional<JoinConfig> join_config;
    runtime_.run([&](const Participant& participant) {
      const Membership& membership = participant.membership;
      if (!membership.roster() || membership.join_config().empty()) return;
      const JobId job = membership.roster()->job();
      if (job != ready_for_) join_config = {job, membership.join_config()};
    });
    return join_config;
  }
  void set_join_config(const JoinConfig& join_config) override {
    ready_for_ = join_config.job;
    runtime_.run(
        [&](Participant& it) { it.membership.set_join_config(join_config.job, join_config.text); });
  }
  void work_alone(const std::function<void()>& work) override {
    works_alone_ = true;
    const std::shared_ptr<void> restore(nullptr, [&](void* /*none*/) { works_alone_ = false; });
    work();
  }

  bool wants_pause() const override { return runtime_.view().wants_pause; }
  void pause() override {
    runtime_.run([&](Participant& participant) {
      if (participant.generation() == roster_) participant.membership.pause();
    });
  }
  void retire() override {
    runtime_.run([](Participant& participant) { participant.membership.retire(); });
  }
  void end(const Ending& ending) override {
    runtime_.run([&](Participant& participant) { participant.membership.end(ending); });
  }

  Index received_bytes() override {
    Index bytes = 0;
    runtime_.run([&](const Participant& participant) { bytes = participant.received_bytes(); });
    return bytes;
  }

 private:
  bool is_alone() const { return works_alone_ || !roster_ || roster_->size() == 1; }

  void with_client(std::function<void(PsClient&)> work) {
    runtime_.post([roster = roster_, work = std::move(work)](Participant& participant) {
      if (PsClient* client = participant.client_in(roster)) work(*client);
    });
  }

  // The minority side of a partition gets no new generation, so only this timeout tells it.
  bool is_isolated(const View& view) const {
    return view.disconnected_seconds > 3 * runtime_.options().peer_timeout_seconds;
  }
  bool is_over(const View& view) const {
    return view.ending || view.generation != roster_ || view.is_broken || is_isolated(view);
  }

  // The coordinator detects a stalled worker. The limit here covers the case where all are waiting.
  void await(const std::function<bool(const View&)>& is_answered) {
    const auto is_done = [&](const View& view) {
      return view.generation == roster_ && is_answered(view);
    };
    activity.set_waiting(true);
    View view;
    // NOLINTNEXTLINE(bugprone-float-loop-counter): one poll more or less does not matter.
    for (double waited = 0; waited < 2 * timeout_.count() + 10; waited += kPollSeconds) {
      const Index before = view.finished + view.answered_calls;
      view = runtime_.await(kPollSeconds,
                            [&](const View& now) { return is_done(now) || is_over(now); });
      if (is_done(view) || is_over(view)) break;
      if (view.finished + view.answered_calls != before) waited = 0;
    }
    activity.set_waiting(false);
    if (!is_done(view)) give_up();
  }

  [[noreturn]] void give_up() {
    abort();
    const double seconds =
        runtime_.options().is_elastic ? 0 : 4 * runtime_.options().peer_timeout_seconds;
    const View view =
        runtime_.await(seconds, [](const View& now) { return now.ending.has_value(); });
    if (view.ending) throw PeerFailure(*view.ending);
    if (runtime_.options().is_elastic) throw MembershipChange();
    throw Failure("the job's other processes cannot be reached");
  }

  mutable MembershipRuntime runtime_;
  std::unique_ptr<Exchange> single_worker_ = make_single_worker_exchange();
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

}  // namespace trainerd::inline comm
