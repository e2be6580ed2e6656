#include "daemon/launch/rendezvous.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>

#include <thread>

#include "base/console.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "comm/collectives.h"
#include "comm/membership/group.h"
#include "daemon/launch/group_options.h"
#include "daemon/launch/role_supervisor.h"
#include "daemon/launch/signals.h"
#include "daemon/launch/slurm.h"
#include "daemon/store/folder_handle.h"
#include "daemon/store/job_mark.h"

namespace trainerd::launch {
namespace {

constexpr double kLaunchSeconds = 120;            // A launcher starts all its ranks at once.
constexpr double kQueueSeconds = 30 * 24 * 3600;  // Another host's daemon may queue the job.

ExitStatus run_local_job(const config::LaunchConfig& config) {
  const int processes = config.local_workers + config.ps_count;
  Descriptor listener = listen_on("127.0.0.1", PortRange::parse(config.port_range));
  std::vector<TaskIdentity> tasks(processes);
  for (int rank = 0; rank < processes; ++rank) {
    TaskIdentity& task = tasks[rank] = identity_of_rank({"", rank, processes}, config.ps_count);
    task.rendezvous = {own_end_of(listener.number())};
    task.address = {"127.0.0.1"};
    task.local_index = task.is_ps ? 0 : task.index;
    task.local_workers = config.local_workers;
  }
  return run_children(config, tasks, {{"TRAINERD_TOKEN", random_token()}}, std::move(listener));
}

}  // namespace

Rendezvous::Rendezvous(Launcher& launcher) : launcher_(launcher) {
  if (assignment_) {
    launcher = {.progress_file = assignment_->progress_file, .identity = assignment_->identity};
    // A role that was started through /proc/self/exe would show as "exe" in top and pkill.
    prctl(PR_SET_NAME, Path(own_program()).filename().c_str());
  }
  log_only_errors(launcher.identity ? !launcher.identity->is_first_worker() : launcher.rank != 0);
}

void Rendezvous::agree(const std::function<void()>& work) {
  if (!exchange_) exchange_ = launcher_.join_mpi();
  exchange_ ? with_shared_errors(*exchange_, work) : work();
}

std::optional<ExitStatus> Rendezvous::join(const config::LaunchConfig& config,
                                           ParameterStore::Rule server_update) {
  config_ = config;
  server_update_ = std::move(server_update);
  is_training_ = config.is_training;
  wait_seconds_ = config.exchange_timeout_seconds;
  if (assignment_) return join_as_assigned(*assignment_);
  std::optional<NamedCluster> cluster;
  agree([&] { cluster = NamedCluster::find(config, launcher_.name); });
  for (const std::string& flag : config.flags_that_need_hosts)
    log_warning(fmt::format("--{} does nothing without --hosts", flag));
  if (cluster) return join_named_cluster(*cluster);
  if (launcher_.is_alone_in_srun_shell) {
    log_info(
        "this shell is only one of srun's tasks, so trainerd runs alone. To use all of them, run "
        "`srun --overlap trainerd ...`");
  }
  if (launcher_.size > 1 && launcher_.name != std::string_view("mpirun")) warn_of_gpu_binding();
  if (launcher_.size <= 1 && config.local_workers + config.ps_count > 1)
    return run_local_job(config);
  return join_ranks();
}

bool Rendezvous::can_join_repeatedly(const config::LaunchConfig& config) const {
  if (assignment_ || NamedCluster::find(config, launcher_.name)) return false;
  return launcher_.size <= 1 || (exchange_ && !config.wants_servers);
}

void Rendezvous::join_as_ranks() {
  agree([] {});
  join_ranks();
}

std::optional<ExitStatus> Rendezvous::join_as_assigned(RoleAssignment& assignment) {
  assignment.is_late = assignment.has_job_begun();
  // If worker 0 began a new job in a new folder, the run would start over.
  if (assignment.is_late && assignment.identity.is_first_worker() && is_training_ &&
      config_.train_dir && !store::has_traces_of_job(*config_.train_dir)) {
    throw PeerFailure({ExitStatus::bad_input, store::gone_message(*config_.train_dir)});
  }
  GroupOptions options = group_options(assignment.identity, config_);
  options.keyring = keyring_for(options.identity, config_);
  options.peers_file = assignment.peers_file;
  if (options.identity.is_by_hand)
    NamedCluster::find(config_, "").value_or(NamedCluster()).add_peers_to(options);
  if (assignment.has_listener) {
    fcntl(RoleAssignment::kListener, F_SETFD, FD_CLOEXEC);
    options.listener = Descriptor(RoleAssignment::kListener);
  }
  if (!assignment.progress_file.empty() && !assignment.is_late) wait_seconds_ = kQueueSeconds;
  return join_group(std::move(options));
}

std::optional<ExitStatus> Rendezvous::join_named_cluster(const NamedCluster& cluster) {
  exchange_.reset();
  log_only_errors(false);
  if (!is_among(cluster.role, {"worker", "ps"})) {
    log_info(fmt::format("the {} has nothing to do, since the workers do its part", cluster.role));
    return ExitStatus::done;
  }
  const TaskIdentity task = launcher_.identity.emplace(cluster.identity(config_.local_workers));
  GroupOptions options = group_options(task, config_);
  cluster.add_peers_to(options);
  options.is_finished = has_finished(config_);
  if (options.is_finished && !task.is_first_worker()) {
    log_info("this run has finished");
    return ExitStatus::done;
  }
  if (config_.local_workers == 1 || task.is_ps || options.is_finished) {
    if (task.workers + task.ps_count > 1) options.keyring = keyring_for(task, config_);
    return join_group(std::move(options));
  }
  // The user opened a port only for the first local worker, so only that one may be a server.
  std::vector<TaskIdentity> tasks(config_.local_workers, task);
  for (int i = 1; i < config_.local_workers; ++i) {
    tasks[i].index += i;
    tasks[i].local_index += i;
    tasks[i].may_serve = false;
  }
  return run_children(config_, tasks, {}, Descriptor());
}

std::optional<ExitStatus> Rendezvous::join_ranks() {
  if (launcher_.size <= 1) {
    exchange_ = make_single_worker_exchange();
    return std::nullopt;
  }
  GroupOptions options;
  agree([&] {
    if (config_.local_workers > 1) {
      throw BadInput(
          "{} starts the workers, one for each GPU. Leave out --num_gpus and --local_workers",
          launcher_.name);
    }
    options = group_options(identity_of_rank(launcher_, config_.ps_count), config_);
  });
  if (!config_.names_exchange_timeout)
    wait_seconds_ = std::max(kLaunchSeconds, peer_timeout_seconds());
  // MPI launchers end the whole job when one rank dies, and wait for a frozen rank for ever.
  options.is_elastic = !exchange_ && launcher_.pmi_socket < 0;
  if (exchange_) {
    const char* method = config_.wants_servers ? "servers" : "all-reduce";
    require_same(*exchange_, "--num_ps and way to exchange",
                 fmt::format("{}, {}", config_.ps_count, method));
    if (!config_.wants_servers) {
      if (is_training_) exchange_->set_peer_timeout(Exchange::Seconds(peer_timeout_seconds()));
      return std::nullopt;
    }
    broadcast_rendezvous(options, std::bind_front(broadcast_text_from_chief, std::ref(*exchange_)));
    exchange_.reset();
  } else if (launcher_.pmi_socket >= 0) {
    broadcast_rendezvous(options, std::bind_front(&Launcher::broadcast_through_pmi, &launcher_));
  } else if (!launcher_.first_host.empty()) {
    derive_rendezvous(options, launcher_);
    options.keyring = keyring_for(options.identity, config_);
  } else {
    throw BadInput("{} started {} ranks, but gave no address for rank 0. Use mpirun or --hosts",
                   launcher_.name, launcher_.size);
  }
  if (!config_.wants_servers) {
    log_info(fmt::format("{} offers no Open MPI, so the ranks exchange over trainerd's own RPC",
                         launcher_.name));
  }
  return join_group(std::move(options));
}

std::optional<ExitStatus> Rendezvous::join_group(GroupOptions options) {
  const TaskIdentity task = launcher_.identity.emplace(options.identity);
  const bool may_grow = is_training_ && !launcher_.progress_file.empty();
  if (task.workers + task.ps_count == 1 && !may_grow) {
    exchange_ = make_single_worker_exchange();
    return std::nullopt;
  }
  is_elastic_ = options.is_elastic = options.is_elastic && is_training_;
  options.peer_timeout_seconds = peer_timeout_seconds();
  options.hooks = {server_update_, stop_was_requested};
  if (is_training_ && config_.train_dir)
    options.arbiter = store::make_folder_arbiter(*config_.train_dir);
  const bool is_finished = options.is_finished;
  exchange_ = make_group_exchange(std::move(options));
  if (is_finished) {
    std::this_thread::sleep_for(std::chrono::seconds(1));  // Waiting peers get time to hear it.
    log_info("this run has finished");
    return ExitStatus::done;
  }
  // A ps serves on the network thread, until the end of the job throws PeerFailure here.
  while (task.is_ps) await_generation([](bool /*is_stranded*/) {});
  if (!is_elastic_) {
    await_generation([](bool /*is_stranded*/) {});
    log_only_errors(!exchange_->is_chief());
  }
  return std::nullopt;
}

// Dropping a process that was only slow costs an elastic job one step, but ends any other job.
double Rendezvous::peer_timeout_seconds() const {
  return config_.peer_timeout_seconds.value_or(is_elastic_ ? 5 : 30);
}

void Rendezvous::await_generation(const std::function<void(bool)>& on_poll) {
  Group& group = *exchange_->group();
  const bool is_first = group.generation().job == 0;
  exchange_->activity.set(is_first ? "meeting the others" : "recovering");
  poll_until_entered(group, on_poll);
  exchange_->activity.set("entering a generation");
  wait_seconds_ = config_.exchange_timeout_seconds;
  malloc_trim(0);  // The last generation's buffers would otherwise stay as holes in the heap.
  const TaskIdentity& task = *launcher_.identity;
  if (!is_first || !task.is_by_hand) return;
  if (task.is_ps) return print_now(fmt::format("Running parameter server {}\n", task.index));
  if (exchange_->is_chief()) return;
  log_info(fmt::format("{} of {} has joined. Worker {} shows the progress", task.name(),
                       exchange_->size(), group.generation().members[0].index));
}

void Rendezvous::poll_until_entered(Group& group, const std::function<void(bool)>& on_poll) const {
  constexpr double kFolderCheckSeconds = 2;
  const double stranded_seconds = 3 * peer_timeout_seconds();
  const double first_notice = group.generation().job != 0 ? stranded_seconds : 2;
  double next_notice = first_notice;
  for (Stopwatch since_check; !group.enter(0.05);) {
    const double waited = group.disconnected_seconds();
    const bool is_stranded = waited > stranded_seconds;
    const bool is_cut_off = is_stranded || !group.is_member();
    if (leave_was_requested()) {
      if (is_cut_off) throw WorkerExit(ExitStatus::done, "it has left the job");
      group.retire();
    }
    // The message that the job has ended may never have reached this process.
    if (std::min(waited, since_check.seconds()) > kFolderCheckSeconds) {
      if (has_finished(config_)) {
        throw PeerFailure(
            {ExitStatus::done, "this run has finished", Ending::Printer::another_process});
      }
      since_check.lap();
    }
    const bool stops = stop_was_requested() && is_cut_off;
    on_poll(is_stranded || waited > wait_seconds_);
    if (stops)
      throw WorkerExit(ExitStatus::stopped, "stopped while waiting for " + group.waiting_for());
    if (waited > wait_seconds_) {
      const std::string message = fmt::format(
          "gave up after {:.0f} s of waiting for {}. Check that all processes are running with the "
          "same token, and that no firewall blocks them: see --interface and --port_range",
          waited, group.waiting_for());
      throw WorkerExit(ExitStatus::failed, message);
    }
    if (waited < first_notice) next_notice = first_notice;
    if (waited < next_notice) continue;
    log_info("waiting for " + group.waiting_for());
    next_notice *= 4;
  }
}

void Rendezvous::leave(ExitStatus status) {
  if (!exchange_) return;
  exchange_->activity.set("leaving");
  exchange_->leave({status, "it was stopped"});
}

}  // namespace trainerd::launch
