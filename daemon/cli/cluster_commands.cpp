// The commands that submit jobs to node daemons, and that list, follow, stop and resize them.

#include "base/console.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cluster/job_control.h"

namespace trainerd::cli {
namespace {

using wire::JobRecord;

// With no id, a command that changes a job means the only active one, and `logs` means the newest.
JobRecord find_job(cluster::ClusterClient& client, const std::string& id, bool will_change) {
  std::vector<JobRecord> jobs = cluster::known_jobs(client, will_change, id);
  if (id.empty() && will_change)
    std::erase_if(jobs, [](const JobRecord& job) { return job.state() == JobRecord::ENDED; });
  if (jobs.empty()) {
    throw BadInput(
        "there is no {} here. `trainerd status` lists the jobs, and --hosts looks elsewhere",
        !id.empty()   ? "job " + printable(id)
        : will_change ? "job that runs"
                      : "job");
  }
  if (jobs.size() > 1 && (will_change || !id.empty()))
    throw BadInput("{} jobs match. Give one job's id from `trainerd status`", jobs.size());
  return jobs.back();
}

cluster::NodeLinks links_to(cluster::ClusterClient& client, const wire::JobSpec& spec) {
  cluster::NodeLinks links(spec.shares_size());
  cluster::for_all_hosts(spec.shares_size(), [&](Index i) {
    try {
      links[i] = std::make_unique<cluster::NodeLink>(client,
                                                     cluster::target_of(spec, static_cast<int>(i)));
    } catch (const Error& error) {
      if (links.size() == 1) throw;
      log_warning(error.what());
    }
  });
  if (std::count(links.begin(), links.end(), nullptr) < std::ssize(links)) return links;
  throw Failure("none of the hosts of job {} can be reached", spec.id());
}

}  // namespace

ExitStatus run_on_hosts(const config::SubmitConfig& config) {
  cluster::ClusterClient client(config.cluster);
  cluster::SubmittedJob job = cluster::submit_job(client, config.job);
  log_info(fmt::format(
      "this is job {0} on {1}. It goes on if this command is cut off: `trainerd logs -f {0}`",
      job.spec.id(), count_of(job.spec.shares_size(), "host")));
  return cluster::watch_job(client, job.spec.id(), job.links, cluster::WatchMode::attached)
      .value_or(ExitStatus::failed);
}

void submit(const config::SubmitConfig& config) {
  cluster::ClusterClient client(config.cluster);
  print_now(cluster::submit_job(client, config.job).spec.id() + "\n");
}

void show_status(const config::JobCommandConfig& config) {
  cluster::ClusterClient client(config.cluster);
  const std::vector<JobRecord> jobs = cluster::known_jobs(client, true, config.id);
  if (jobs.empty() && !config.id.empty())
    throw BadInput("there is no job {} here", printable(config.id));
  print_result(config.json ? cluster::status_json(jobs) : cluster::status_table(jobs));
}

ExitStatus show_logs(const config::JobCommandConfig& config, const Process& /*process*/) {
  cluster::ClusterClient client(config.cluster);
  const wire::JobSpec spec = find_job(client, config.id, false).spec();
  cluster::NodeLinks links = links_to(client, spec);
  const std::optional<ExitStatus> status =
      cluster::watch_job(client, spec.id(), links,
                         config.follow ? cluster::WatchMode::follow : cluster::WatchMode::once);
  return config.follow ? status.value_or(ExitStatus::done) : ExitStatus::done;
}

void stop_job(const config::JobCommandConfig& config) {
  cluster::ClusterClient client(config.cluster);
  JobRecord job = find_job(client, config.id, true);
  const std::string id = job.spec().id();
  cluster::NodeLinks links = links_to(client, job.spec());
  for (const std::unique_ptr<cluster::NodeLink>& link : links) {
    if (link) link->ask(node::make_call(wire::NodeCall::STOP, id));
    if (link && config.force) link->ask(node::make_call(wire::NodeCall::KILL, id));
  }
  const std::optional<ExitStatus> status =
      cluster::watch_job(client, id, links, cluster::WatchMode::await_stop);
  job.set_state(JobRecord::ENDED);
  job.set_exit_status(static_cast<int>(status.value_or(ExitStatus::failed)));
  print_now(fmt::format("{} {}\n", id, cluster::state_of(job)));
}

void resize(const config::JobCommandConfig& config) {
  if (config.added.empty() && config.removed.empty())
    throw BadInput("`trainerd resize` needs hosts in --add or --remove");
  cluster::ClusterClient client(config.cluster);
  const wire::JobSpec spec = find_job(client, config.id, true).spec();
  cluster::NodeLinks links = links_to(client, spec);
  cluster::resize_job(client, spec.id(), links, config);
}

}  // namespace trainerd::cli
