#include "daemon/run/recovery.h"

#include "base/log.h"
#include "daemon/folder/job_mark.h"
#include "daemon/run/rescue.h"
#include "daemon/run/training.h"

namespace trainerd {
namespace {

class Recovery {
 public:
  Recovery(const Launcher& launcher, Joining& joining, const Settings& given)
      : launcher_(launcher),
        joining_(joining),
        given_(given),
        exchange_(joining.exchange()),
        group_(joining.carries_on() ? exchange_.group() : nullptr) {}

  ExitStatus run() {
    try {
      const ExitStatus status = group_ != nullptr ? carry_on() : train_once();
      close();
      return status;
    } catch (const Departure&) {
      throw;
    } catch (const PeerFailure& failure) {
      if (failure.status() == ExitStatus::done) rescue_.discard();
      close();
      throw;
    } catch (const SharedError&) {
      close();
      throw;
    } catch (const std::exception& exception) {
      const ExitStatus status = status_of(exception);
      const bool is_spared = group_ != nullptr && (exchange_.size() > 1 || !group_->is_member());
      if (is_spared && status != ExitStatus::bad_input)
        throw Departure(status, exception.what(), true);
      close();
      throw;
    }
  }

 private:
  ExitStatus train_once() {
    setup_ = std::make_unique<Setup>(launcher_, exchange_, given_, folder_);
    return training_.emplace(*setup_).run().value();
  }

  ExitStatus carry_on() {
    while (true) {
      joining_.await_generation([&](bool is_stranded) { meanwhile(is_stranded); });
      log_only_errors(!exchange_.is_chief());
      try {
        set_up();
        rescue_.discard();
        if (const std::optional<ExitStatus> status = training_->run()) return *status;
        group_->pause();
      } catch (const Regrouping&) {
        continue;
      }
    }
  }

  void meanwhile(bool is_stranded) {
    if (training_ && (is_stranded || !group_->is_member())) training_->step_down();
    if (is_stranded && training_ && training_->replica().has_state()) {
      rescue_.write(*setup_, training_->replica().progress.at);
    }
    // So that the others need not wait while it opens the data and plans.
    if (const std::optional<Group::Briefing> briefing = group_->briefing()) set_up_alone(*briefing);
  }

  // A generation may end at any point of a set-up, so any mixture of workers may have one.
  void set_up() {
    const std::uint64_t job = group_->generation().job;
    if (job != job_) forget();
    const std::vector<char> are_ready = gather(exchange_, static_cast<char>(setup_ != nullptr));
    const auto ready = std::find(are_ready.begin(), are_ready.end(), 1);
    if (ready == are_ready.end()) {
      if (!exchange_.is_chief()) folder_.reset();
      job_ = job;
      return adopt(std::make_unique<Setup>(launcher_, exchange_, given_, folder_));
    }
    if (std::count(are_ready.begin(), are_ready.end(), 0) == 0) return;
    const std::string text = text_from_rank(exchange_, static_cast<int>(ready - are_ready.begin()),
                                            setup_ ? setup_->briefing().encode() : "");
    if (!setup_) set_up_alone({job, text});
  }

  void set_up_alone(const Group::Briefing& briefing) {
    forget();
    job_ = briefing.job;
    const bool was_quiet = logs_only_errors();
    log_only_errors(true);
    try {
      group_->work_alone([&] {
        adopt(std::make_unique<Setup>(launcher_, exchange_, given_, folder_,
                                      Briefing::decode(briefing.text)));
      });
    } catch (const Error& error) {
      throw Departure(error.status(), error.what(), error.status() != ExitStatus::bad_input);
    }
    log_only_errors(was_quiet);
  }

  void adopt(std::unique_ptr<Setup> setup) {
    setup_ = std::move(setup);
    training_.emplace(*setup_);
    group_->set_briefing({job_, setup_->briefing().encode()});
  }

  void forget() {
    training_.reset();
    setup_.reset();
    folder_.reset();
  }

  // The job is over.
  void close() {
    training_.reset();
    if (folder_) return folder_->release();
    // It was refused before it came to claim the folder.
    const Group* group = exchange_.group();
    if (group != nullptr && given_.has("train_dir") && !setup_ && group->is_member() &&
        exchange_.is_chief()) {
      remove_mark(given_.text("train_dir"), group->generation().job);
    }
  }

  const Launcher& launcher_;
  Joining& joining_;
  const Settings& given_;
  Exchange& exchange_;
  Group* group_;

  std::uint64_t job_ = 0;
  std::unique_ptr<TrainFolder> folder_;  // It outlasts a set-up that is cut short.
  std::unique_ptr<Setup> setup_;
  std::optional<Training> training_;
  Rescue rescue_;
};

}  // namespace

ExitStatus train(const Launcher& launcher, Joining& joining, const Settings& given) {
  return Recovery(launcher, joining, given).run();
}

}  // namespace trainerd
