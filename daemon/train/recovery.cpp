#include "daemon/train/recovery.h"

#include "base/log.h"
#include "base/resource_limits.h"
#include "base/thread_pool.h"
#include "daemon/store/job_mark.h"
#include "daemon/train/rescue.h"
#include "daemon/train/training.h"

namespace trainerd::train {
namespace {

class Recovery {
 public:
  Recovery(const launch::Launcher& launcher, launch::Rendezvous& rendezvous,
           const config::RunRequest& request)
      : rendezvous_(rendezvous),
        request_(request),
        exchange_(rendezvous.exchange()),
        group_(rendezvous.is_elastic() ? exchange_.group() : nullptr),
        context_{launcher, exchange_} {}

  ExitStatus run() {
    try {
      const ExitStatus status = group_ != nullptr ? train_elastic() : train_with_fixed_workers();
      end_job();
      return status;
    } catch (const launch::WorkerExit&) {
      throw;
    } catch (const PeerFailure& failure) {
      failure.status() == ExitStatus::done ? rescue_.discard() : rescue_if_unsaved();
      end_job();
      throw;
    } catch (const SharedError&) {
      rescue_if_unsaved();
      end_job();
      throw;
    } catch (const std::exception& exception) {
      // This worker alone has failed, so the others may be able to go on without it.
      const ExitStatus status = launch::status_of(exception);
      const bool others_remain =
          group_ != nullptr && (exchange_.size() > 1 || !group_->is_member());
      if (others_remain && status != ExitStatus::bad_input)
        throw launch::WorkerExit(status, explain_with_limits(exception), true);
      end_job();
      throw;
    }
  }

 private:
  ExitStatus train_with_fixed_workers() {
    run_ = prepare_run(request_, context_);
    if (exchange_.is_chief()) remember_folder();
    return training_.emplace(*run_, context_).run().value();
  }

  ExitStatus train_elastic() {
    while (true) {
      rendezvous_.await_generation([&](bool is_cut_off) { while_waiting(is_cut_off); });
      log_only_errors(!exchange_.is_chief());
      try {
        prepare();
        if (group_->generation().sees_folder) remember_folder();
        rescue_.discard();
        if (const std::optional<ExitStatus> status = training_->run()) return *status;
        group_->pause();
      } catch (const MembershipChange&) {
        continue;
      }
    }
  }

  void while_waiting(bool is_cut_off) {
    if (training_ && (is_cut_off || !group_->is_member())) training_->step_down();
    if (const std::optional<Path> folder = is_cut_off ? rescue() : std::nullopt) {
      log_warning_from_any_rank(fmt::format(
          "cut off from the job at step {}, and waiting. If the other workers are gone, "
          "--train_dir={} resumes from this step",
          position().step, folder->string()));
    }
    // A new worker opens the data and plans before it joins, so that the others need not wait.
    if (const std::optional<Group::JoinConfig> job = group_->join_config()) prepare_alone(*job);
  }

  void remember_folder() {
    if (!folder_ && request_.train_dir)
      folder_ = std::make_shared<store::FolderHandle>(*request_.train_dir);
  }

  const Position& position() const { return training_->replica().progress.at; }

  std::optional<Path> rescue() {
    if (!training_ || !training_->replica().has_state()) return std::nullopt;
    return rescue_.write(*run_, run_->generation(exchange_), position());
  }

  // The folder's last checkpoint may be minutes old, and a removed folder has none.
  void rescue_if_unsaved() {
    if (!training_ || position() == run_->origin.start) return;
    if (!training_->has_failed_to_save() && !is_folder_gone()) return;
    if (const std::optional<Path> folder = rescue()) {
      log_warning_from_any_rank(
          fmt::format("the train folder cannot be written, so step {} is saved elsewhere. "
                      "--train_dir={} resumes from it",
                      position().step, folder->string()));
    }
  }

  // This has a deadline, because the job may be ending for the very reason that the folder hangs.
  bool is_folder_gone() const {
    if (!folder_) return false;
    ThreadPool thread(1);
    std::future<bool> answer = thread.start([folder = folder_] { return folder->is_gone(); });
    return answer.wait_for(std::chrono::seconds(5)) == std::future_status::ready && answer.get();
  }

  // A generation may end at any point of the preparation, so any of the workers may be ready.
  void prepare() {
    const std::uint64_t job = group_->generation().job;
    if (job != job_) forget_run();
    const std::vector<char> are_ready = all_gather(exchange_, static_cast<char>(run_ != nullptr));
    const auto ready = std::find(are_ready.begin(), are_ready.end(), 1);
    if (ready == are_ready.end()) {
      if (!exchange_.is_chief()) context_.claim.drop();
      job_ = job;
      return adopt(prepare_run(request_, context_));
    }
    if (std::count(are_ready.begin(), are_ready.end(), 0) == 0) return;
    const std::string text = broadcast_text(exchange_, static_cast<int>(ready - are_ready.begin()),
                                            run_ ? run_->join_config.encode() : "");
    if (!run_) prepare_alone({job, text});
  }

  void prepare_alone(const Group::JoinConfig& job) {
    forget_run();
    job_ = job.job;
    const bool was_quiet = logs_only_errors();
    log_only_errors(true);
    try {
      group_->work_alone(
          [&] { adopt(prepare_to_join(request_, JoinConfig::decode(job.text), context_)); });
    } catch (const Error& error) {
      throw launch::WorkerExit(error.status(), error.what(),
                               error.status() != ExitStatus::bad_input);
    }
    log_only_errors(was_quiet);
  }

  void adopt(std::unique_ptr<const PreparedRun> run) {
    run_ = std::move(run);
    training_.emplace(*run_, context_);
    group_->set_join_config({job_, run_->join_config.encode()});
  }

  void forget_run() {
    training_.reset();
    run_.reset();
    folder_.reset();
    context_.claim.drop();
  }

  void end_job() {
    training_.reset();
    if (store::TrainFolder* folder = context_.claim.folder()) return folder->release();
    // A job that was refused before it claimed the train folder has still left its mark there.
    const Group* group = exchange_.group();
    if (group != nullptr && request_.train_dir && !run_ && group->is_member() &&
        exchange_.is_chief()) {
      store::remove_mark(*request_.train_dir, group->generation().job);
    }
  }

  launch::Rendezvous& rendezvous_;
  const config::RunRequest& request_;
  Exchange& exchange_;
  Group* group_;  // This is null in a job whose workers are fixed.

  std::uint64_t job_ = 0;
  WorkerContext context_;
  std::unique_ptr<const PreparedRun> run_;
  std::optional<Training> training_;
  std::shared_ptr<const store::FolderHandle> folder_;
  RescueCheckpoint rescue_;
};

}  // namespace

ExitStatus run_training(const launch::Launcher& launcher, launch::Rendezvous& rendezvous,
                        const config::RunRequest& request) {
  return Recovery(launcher, rendezvous, request).run();
}

}  // namespace trainerd::train
