#include "daemon/cluster/commands.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/resize.h"
#include "daemon/cluster/status.h"
#include "daemon/cluster/submit.h"
#include "daemon/cluster/watch.h"
#include "daemon/job/command_line.h"
#include "daemon/launch/signals.h"
#include "daemon/node/serve.h"
#include "daemon/report/console.h"

namespace trainerd {
namespace {

using Record = wire::JobRecord;

struct ClusterCommand {
  const char* name;
  const char* summary;
  const char* example;
  std::vector<std::string_view> flags;
  bool takes_job_flags;
  bool takes_id;
  ExitStatus (*run)(const Settings& given, const std::string& id);
};

// With no id, `stop` and `resize` mean the one job that has not ended, and `logs` the newest.
Record job_meant(Client& client, const std::string& id, bool is_to_stop) {
  std::vector<Record> jobs = known_jobs(client, is_to_stop, id);
  std::erase_if(jobs, [&](const Record& job) {
    return id.empty() ? is_to_stop && job.state() == Record::ENDED
                      : !job.spec().id().starts_with(id);
  });
  if (jobs.empty()) {
    throw BadInput(
        "there is no {} here. `trainerd status` lists the jobs, and --hosts looks elsewhere",
        !id.empty()  ? "job " + printable(id)
        : is_to_stop ? "job that runs"
                     : "job");
  }
  if (jobs.size() > 1 && (is_to_stop || !id.empty())) {
    throw BadInput("that could be any of {} jobs. Give its id from `trainerd status`", jobs.size());
  }
  return jobs.back();
}

NodeLinks links_to(Client& client, const wire::JobSpec& spec) {
  NodeLinks links(spec.shares_size());
  for_all_hosts(spec.shares_size(), [&](Index i) {
    try {
      links[i] = std::make_unique<NodeLink>(client, target_of(spec, static_cast<int>(i)));
    } catch (const Error& error) {
      if (links.size() == 1) throw;
      log_warning(error.what());
    }
  });
  if (std::count(links.begin(), links.end(), nullptr) < std::ssize(links)) return links;
  throw Failure("none of the hosts of job {} can be reached", spec.id());
}

ExitStatus submit(const Settings& given, const std::string& /*id*/) {
  Client client(given);
  print_now(submit_job(client).spec.id() + "\n");
  return ExitStatus::done;
}

ExitStatus show_status(const Settings& given, const std::string& id) {
  Client client(given);
  std::vector<Record> jobs = known_jobs(client, true, id);
  std::erase_if(jobs, [&](const Record& job) { return !job.spec().id().starts_with(id); });
  if (jobs.empty() && !id.empty()) throw BadInput("there is no job {} here", printable(id));
  print_now(given.boolean("json") ? status_json(jobs) : status_table(jobs));
  return ExitStatus::done;
}

ExitStatus show_logs(const Settings& given, const std::string& id) {
  Client client(given);
  const wire::JobSpec spec = job_meant(client, id, false).spec();
  NodeLinks links = links_to(client, spec);
  const std::optional<ExitStatus> status =
      watch_job(client, spec.id(), links, {.follows = given.boolean("follow")});
  return given.boolean("follow") ? status.value_or(ExitStatus::done) : ExitStatus::done;
}

ExitStatus stop(const Settings& given, const std::string& id) {
  Client client(given);
  Record job = job_meant(client, id, true);
  NodeLinks links = links_to(client, job.spec());
  for (const std::unique_ptr<NodeLink>& link : links) {
    if (!link) continue;
    link->ask(wire::NodeCall::STOP, job.spec().id());
    if (given.boolean("force")) link->ask(wire::NodeCall::KILL, job.spec().id());
  }
  const std::optional<ExitStatus> status =
      watch_job(client, job.spec().id(), links, {.awaits_stop = true});
  job.set_state(Record::ENDED);
  job.set_exit_status(static_cast<int>(status.value_or(ExitStatus::failed)));
  print_now(fmt::format("{} {}\n", job.spec().id(), state_of(job)));
  return ExitStatus::done;
}

ExitStatus resize(const Settings& given, const std::string& id) {
  if (!given.has("add") && !given.has("remove"))
    throw BadInput("give --add or --remove, with hosts");
  Client client(given);
  const wire::JobSpec spec = job_meant(client, id, true).spec();
  NodeLinks links = links_to(client, spec);
  resize_job(client, spec.id(), links);
  return ExitStatus::done;
}

template <std::string (*Make)(const Settings&)>
ExitStatus print(const Settings& given, const std::string& /*id*/) {
  print_now(Make(given));
  return ExitStatus::done;
}

std::vector<ClusterCommand> commands() {
  const auto to_hosts = [](std::vector<std::string_view> flags) {
    flags.insert(flags.end(), {"hosts", "hostfile", "ssh_command", "daemon_port", "port_range"});
    return flags;
  };
  return {
      {"serve",
       "Runs your daemon on this host. It starts, queues and watches jobs.",
       "trainerd serve --daemon_port 7070",
       {"daemon_port", "port_range", "on_demand"},
       false,
       false,
       [](const Settings& given, const std::string& /*id*/) -> ExitStatus { serve_node(given); }},
      {"relay",
       "Joins standard input and output to this host's daemon. --hosts runs it over SSH.",
       "trainerd --hosts a,b --model lenet",
       {"port_range"},
       false,
       false,
       [](const Settings& given, const std::string& /*id*/) {
         relay_to_daemon(given.text("port_range"));
         return ExitStatus::done;
       }},
      {"submit", "Queues a job on --hosts, or on this host, and prints its id.",
       "trainerd submit --hosts a,b --model resnet50 --data_dir /nfs/imagenet --train_dir /nfs/run",
       to_hosts({"env"}), true, false, submit},
      {"status", "Lists the jobs that run on this host or were submitted from it.",
       "trainerd status --json", to_hosts({"json"}), false, true, show_status},
      {"logs", "Prints a job's output and logs from all its hosts. By default, the newest job's.",
       "trainerd logs -f 3fa2c91b", to_hosts({"follow"}), false, true, show_logs},
      {"stop", "Has a job save a checkpoint and end, and waits for that.", "trainerd stop 3fa2c91b",
       to_hosts({"force"}), false, true, stop},
      {"resize",
       "Adds hosts to a job that runs, or takes some out of it. The result stays the same.",
       "trainerd resize 3fa2c91b --add c,d --remove a", to_hosts({"add", "remove"}), false, true,
       resize},
      {"slurm",
       "Prints a batch script that saves before its time limit, requeues itself and resumes.",
       "trainerd slurm --nodes 2 --time 8:00:00 --model resnet50 --data_dir D --train_dir R | "
       "sbatch",
       {"nodes", "time", "partition", "account", "sbatch", "preamble", "name"},
       true,
       false,
       print<slurm_script>},
      {"k8s",
       "Prints a job's Kubernetes manifests.",
       "trainerd k8s --workers 4 --image NAME --model resnet50 --data_dir /data/in --train_dir "
       "/data/run",
       {"workers", "image", "kind", "name", "namespace", "volume_claim", "volume_size_gb",
        "mount_path", "env"},
       true,
       false,
       print<kubernetes_manifests>},
  };
}

Usage usage_of(const ClusterCommand& command) {
  const auto takes = [command](const Flag& flag) {
    const bool is_of_job =
        is_for_training(flag) && (flag.scope != Flag::Scope::launch ||
                                  is_among(flag.name, {"local_workers", "num_gpus", "num_ps"}));
    return (command.takes_job_flags && is_of_job) ||
           std::ranges::count(command.flags, flag.name) > 0;
  };
  return {fmt::format("trainerd {}{}", command.name, command.takes_id ? " [JOB]" : ""),
          command.summary, fmt::format("Example:\n  {}", command.example), takes,
          command.takes_id ? 1U : 0U};
}

}  // namespace

std::vector<Usage> cluster_usages() {
  std::vector<Usage> usages;
  std::ranges::transform(commands(), std::back_inserter(usages), usage_of);
  return usages;
}

std::optional<ExitStatus> run_cluster_command(const std::string& name,
                                              const std::vector<std::string>& words) {
  for (const ClusterCommand& command : commands()) {
    if (name != command.name) continue;
    const Command parsed = parse_command_line(words, usage_of(command));
    const std::string id = parsed.operands.empty() ? "" : parsed.operands[0];
    print_now(parsed.answer);
    if (name != "serve" && name != "submit") release_stop_signals();
    return parsed.answer.empty() ? command.run(parsed.given, id) : ExitStatus::done;
  }
  return std::nullopt;
}

ExitStatus run_on_hosts(const Settings& given) {
  Client client(given);
  SubmittedJob job = submit_job(client);
  log_info(fmt::format(
      "this is job {0} on {1}. It goes on if this command is cut off: `trainerd logs -f {0}`",
      job.spec.id(), count_of(job.spec.shares_size(), "host")));
  return watch_job(client, job.spec.id(), job.links, {.passes_on_stop = true})
      .value_or(ExitStatus::failed);
}

}  // namespace trainerd
