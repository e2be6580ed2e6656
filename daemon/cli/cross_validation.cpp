// With --folds, a model that takes optimizer steps is trained once for each fold. Each of those is
// an ordinary job with --fold, in a subfolder of the train folder, so each resumes as any job does.

#include "base/console.h"
#include "base/log.h"
#include "daemon/cli/commands.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/run_request.h"
#include "daemon/report/fold_summary.h"
#include "daemon/report/sink.h"

namespace trainerd::cli {
namespace {

void summarize(const config::RunRequest& request) {
  constexpr Index kMaxTableBytes = Index{1} << 34;
  const store::TrainFolder top(request.train_dir.value_or(""));
  report::FoldSummary summary;
  std::string table;
  for (int fold = 1; fold <= request.separate_folds; ++fold) {
    const store::TrainFolder own(request.folder_of_fold(fold));
    summary.add(report::last_validation_in(own.metrics()));
    const std::string rows = read_text(own.out_of_fold(), kMaxTableBytes);
    table += table.empty() ? rows : rows.substr(rows.find('\n') + 1);
  }
  write_atomically(top.out_of_fold(), table);
  write_atomically(top.fold_summary(), summary.json());
  print_now(summary.text());
  log_info(fmt::format(
      "the out-of-fold predictions are in {}. For a model of all the images, train without --folds",
      top.out_of_fold().string()));
}

}  // namespace

ExitStatus train_each_fold(const config::CommandLine& line, const Process& process) {
  config::RunRequest request;
  process.rendezvous.agree([&] {
    request = config::RunRequest::from(line.given);
    if (!process.rendezvous.can_join_repeatedly(config::LaunchConfig::from(line.given)))
      config::refuse_folds_in_one_job();
    const store::TrainFolder top(request.train_dir.value_or(""));
    if (process.launcher.rank > 0 || top.checkpoint_steps().empty()) return;
    throw BadInput(
        "{} holds a run already, and --folds needs a folder for {} runs. Choose another "
        "--train_dir",
        top.path().string(), request.separate_folds);
  });
  for (int fold = 1; fold <= request.separate_folds; ++fold) {
    log_info(fmt::format("fold {} of {}", fold, request.separate_folds));
    const ExitStatus status = train_command({request.for_fold(fold).given}, process);
    if (status != ExitStatus::done) return status;
  }
  process.rendezvous.agree([&] {
    if (process.launcher.rank == 0) summarize(request);
  });
  return ExitStatus::done;
}

}  // namespace trainerd::cli
