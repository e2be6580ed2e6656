#include "daemon/launch/joining.h"

#include <fcntl.h>

#include <malloc.h>
#include <thread>

#include "base/checksum.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "comm/agree.h"
#include "daemon/folder/job_mark.h"
#include "daemon/job/replicas.h"
#include "daemon/launch/pmi.h"
#include "daemon/launch/roles.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "daemon/worker/served_update.h"

namespace trainerd {
namespace {

constexpr double kLaunchSeconds = 120;  // A launcher starts all its ranks at once.
constexpr double kQueueSeconds = 30 * 24 * 3600;

// Leaving out a process that was only held up costs a step. Ending the job costs far more.
double peer_timeout_in(const Settings& given, bool carries_on) {
  return given.has("peer_timeout_secs") ? given.real("peer_timeout_secs") : carries_on ? 5 : 30;
}

GroupOptions options_for(Seat seat, const Settings& given) {
  if (given.has("interface")) {
    own_addresses(given.text("interface"));
    setenv("NCCL_SOCKET_IFNAME", fmt::format("={}", given.text("interface")).c_str(), 0);
  }
  return {.seat = std::move(seat),
          .keyring = {},
          .interfaces = given.text("interface"),
          .ports = PortRange::parse(given.text("port_range")),
          .encrypts_tensors = given.boolean("encrypt_tensors"),
          .patience_seconds = given.real("exchange_timeout_secs"),
          .hooks = {apply_served_update, stop_was_requested},
          .request_stop = request_stop};
}

// Hosts may share the user's home folder, or only the train folder.
Keyring keyring_for(const Seat& seat, const Settings& given) {
  Keyring keyring = Keyring::of_user();
  if (!environment("TRAINERD_TOKEN").value_or("").empty()) return keyring;
  if (given.has("train_dir")) {
    keyring.places = {Path(given.text("train_dir")) / ".token"};
    try {
      if (seat.is_founder()) keep_token(keyring.places[0], random_token());
    } catch (const Failure&) {
      return keyring;  // Claiming the folder says what is wrong with it.
    }
  } else if (keyring.own.empty()) {
    throw BadInput("there is no home folder to keep a token in. Set $TRAINERD_TOKEN on all hosts");
  }
  return keyring;
}

// The last ranks are the ps, so that rank 0 is worker 0.
Seat seat_of_rank(const Launcher& launcher, int ps_count) {
  const int workers = launcher.size - ps_count;
  if (workers < 1) {
    throw BadInput("--num_ps={} leaves no worker among the {} that {} started", ps_count,
                   count_of(launcher.size, "rank"), launcher.name);
  }
  const bool is_ps = launcher.rank >= workers;
  return {"", is_ps, launcher.rank - (is_ps ? workers : 0), workers, ps_count};
}

// Worker 0 opens the lobby. `share` takes a word from it to all, with a token for this job alone.
void invite(GroupOptions& options, const std::function<std::string(const std::string&)>& share) {
  constexpr std::size_t kMostAddresses = 4;  // A launcher carries few bytes.
  std::string word;
  if (options.seat.is_founder()) {
    options.listener = listen_on("", options.ports);
    std::vector<std::string> hosts = own_addresses(options.interfaces);
    hosts.resize(std::min(hosts.size(), kMostAddresses));
    hosts.emplace_back("127.0.0.1");
    word = fmt::format("{}/{}/{}", random_token(), host_name(),
                       text_of(at_port(hosts, own_end_of(options.listener.number()).port)));
  }
  const std::vector<std::string> parts = split(share(word), '/');
  if (parts.size() != 3) throw Failure("the launcher did not pass on where worker 0 is");
  options.keyring = {parts[0]};
  std::vector<Address>& lobby = options.seat.lobby = parse_addresses(parts[2]);
  if (parts[1] == host_name()) std::rotate(lobby.begin(), lobby.end() - 1, lobby.end());
}

// With only worker 0's host to go by, it takes the first free one of a few ports that all can work
// out.
void appoint(GroupOptions& options, const Launcher& launcher) {
  constexpr int kCandidates = 8;
  const PortRange all = options.ports.first > 0 ? options.ports : PortRange{20'000, 29'999};
  const int choices = std::max(all.last - all.first + 2 - kCandidates, 1);
  const int first = all.first + static_cast<int>(crc32c(bytes_of(launcher.job)) % choices);
  const PortRange few{first, std::min(first + kCandidates - 1, all.last)};
  options.seat.job = launcher.job;
  for (int port = few.first; port <= few.last; ++port) {
    options.seat.lobby.push_back({launcher.first_host, port});
  }
  if (options.seat.is_founder()) options.listener = listen_on("", few);
}

ExitStatus start_job_here(int workers, int ps_count, const std::vector<std::string>& words,
                          const Settings& given) {
  Descriptor listener = listen_on("127.0.0.1", PortRange::parse(given.text("port_range")));
  const std::vector<Address> lobby{own_end_of(listener.number())};
  std::vector<Seat> seats;
  seats.reserve(workers + ps_count);
  for (int rank = 0; rank < workers + ps_count; ++rank) {
    Seat& seat = seats.emplace_back(seat_of_rank({"", rank, workers + ps_count}, ps_count));
    seat.lobby = lobby;
    seat.address = {"127.0.0.1"};
    seat.local_index = seat.is_ps ? 0 : seat.index;
    seat.local_workers = workers;
  }
  return run_here(words, seats, {{"TRAINERD_TOKEN", random_token()}}, std::move(listener),
                  given.integer("max_restarts"));
}

std::optional<NamedCluster> named_cluster(const Launcher& launcher, const Settings& given) {
  std::optional<NamedCluster> cluster = NamedCluster::in_flags(given);
  const bool is_under_mpirun = launcher.name == std::string_view("mpirun");
  return cluster || is_under_mpirun ? cluster : NamedCluster::in_tf_config();
}

}  // namespace

Joining::Joining(Launcher& launcher) : launcher_(launcher) {
  if (assignment_)
    launcher = {.progress_file = assignment_->progress_file, .seat = assignment_->seat};
  log_only_errors(seat_ ? !seat_->is_founder() : launcher.rank != 0);
}

void Joining::agree(const std::function<void()>& work) {
  if (!exchange_) exchange_ = launcher_.join_mpi();
  exchange_ ? together(*exchange_, work) : work();
}

std::optional<ExitStatus> Joining::join(const Settings& given,
                                        const std::vector<std::string>& words) {
  is_job_ = !given.boolean("eval") && !given.boolean("check_gpu");
  if (assignment_) return join_as_assigned(given);
  std::optional<NamedCluster> cluster;
  agree([&] { cluster = named_cluster(launcher_, given); });
  for (const char* flag : {"env", "ssh_command", "daemon_port"}) {
    if (given.has(flag)) log_warning(fmt::format("--{} does nothing without --hosts", flag));
  }
  if (cluster) return join_by_hand(*cluster, given, words);
  const int workers = std::max(local_workers_in(given), 1);
  const auto ps_count = static_cast<int>(given.integer("num_ps"));
  if (launcher_.size > 1) return join_ranks(given);
  if (workers + ps_count > 1) return start_job_here(workers, ps_count, words, given);
  exchange_ = make_lone_exchange();
  return std::nullopt;
}

std::optional<ExitStatus> Joining::join_as_assigned(const Settings& given) {
  is_late_ = !read_text_if_readable(assignment_->doors_file).value_or("").empty();
  GroupOptions options = options_for(assignment_->seat, given);
  options.keyring = keyring_for(options.seat, given);
  if (options.seat.is_by_hand) {
    const NamedCluster cluster = named_cluster({}, given).value_or(NamedCluster());
    options.terms = cluster.terms();
    options.doors = cluster.doors(options.seat);
  }
  if (assignment_->has_listener) {
    fcntl(Assignment::kListener, F_SETFD, FD_CLOEXEC);
    options.listener = Descriptor(Assignment::kListener);
  }
  options.doors_file = assignment_->doors_file;

  if (!assignment_->progress_file.empty() && !is_late_) patience_.seconds = kQueueSeconds;
  return take_seat(std::move(options), given);
}

void Joining::join_as_ranks() {
  is_job_ = false;
  agree([] {});
  if (launcher_.size > 1) {
    join_ranks({});
  } else {
    exchange_ = make_lone_exchange();
  }
}

std::optional<ExitStatus> Joining::join_by_hand(const NamedCluster& cluster, const Settings& given,
                                                const std::vector<std::string>& words) {
  exchange_.reset();
  log_only_errors(false);
  if (!is_among(cluster.role, {"worker", "ps"})) {
    log_info(fmt::format("the {} has nothing to do, since the workers do its part", cluster.role));
    return ExitStatus::done;
  }
  const int local_workers = std::max(local_workers_in(given), 1);
  seat_ = cluster.seat(local_workers);
  GroupOptions options = options_for(*seat_, given);
  options.terms = cluster.terms();
  options.doors = cluster.doors(*seat_);
  options.is_finished = has_finished(given);
  if (options.is_finished && !options.seat.is_founder()) {
    log_info("this run has finished");
    return ExitStatus::done;
  }
  if (local_workers == 1 || options.seat.is_ps || options.is_finished) {
    if (options.seat.workers + options.seat.ps_count > 1)
      options.keyring = keyring_for(options.seat, given);
    return take_seat(std::move(options), given);
  }
  // Only the first has a port that the user opened, so only it serves.
  std::vector<Seat> seats(local_workers, options.seat);
  for (int i = 1; i < local_workers; ++i) {
    seats[i].index += i;
    seats[i].local_index += i;
    seats[i].may_serve = false;
  }
  return run_here(words, seats, {}, Descriptor(), given.integer("max_restarts"));
}

std::optional<ExitStatus> Joining::join_ranks(const Settings& given) {
  const auto ps_count = static_cast<int>(given.integer("num_ps"));
  const bool wants_servers =
      ps_count > 0 || !given.boolean("cross_replica_sync") ||
      is_among(given.text("variable_update"), {"parameter_server", "distributed_replicated"});
  GroupOptions options;
  agree([&] {
    if (local_workers_in(given) > 1) {
      throw BadInput(
          "{} starts the workers, one for each GPU. Leave out --num_gpus and --local_workers",
          launcher_.name);
    }
    options = options_for(seat_of_rank(launcher_, ps_count), given);
    patience_.seconds = std::min(options.patience_seconds, kLaunchSeconds);
  });
  // MPI's launchers end the job with any rank, or would wait for a frozen one for ever.
  options.carries_on = !exchange_ && launcher_.pmi_socket < 0;
  if (exchange_) {
    require_same(*exchange_, "--num_ps and way to exchange",
                 fmt::format("{}, {}", ps_count, wants_servers ? "servers" : "all-reduce"));
    if (!wants_servers) {
      if (is_job_) exchange_->set_peer_timeout(Exchange::Seconds(peer_timeout_in(given, false)));
      return std::nullopt;
    }
    invite(options, [&](const std::string& word) { return text_from_chief(*exchange_, word); });
    exchange_.reset();
    return take_seat(std::move(options), given);
  }
  if (launcher_.pmi_socket >= 0) {
    invite(options, [&](const std::string& word) {
      return share_through_pmi(launcher_.pmi_socket, launcher_.rank, word);
    });
  } else if (!launcher_.first_host.empty()) {
    appoint(options, launcher_);
    options.keyring = keyring_for(options.seat, given);
  } else {
    throw BadInput(
        "{} started {} ranks, but does not say where they can meet. Use another launcher, or "
        "--hosts",
        launcher_.name, launcher_.size);
  }
  if (!wants_servers) {
    log_info(fmt::format("{} offers no Open MPI, so the ranks exchange over trainerd's own RPC",
                         launcher_.name));
  }
  return take_seat(std::move(options), given);
}

std::optional<ExitStatus> Joining::take_seat(GroupOptions options, const Settings& given) {
  const Seat seat = seat_.emplace(options.seat);
  const bool may_grow = is_job_ && !launcher_.progress_file.empty();
  if (seat.workers + seat.ps_count == 1 && !may_grow) {
    exchange_ = make_lone_exchange();
    return std::nullopt;
  }
  carries_on_ = options.carries_on = options.carries_on && is_job_;
  options.timeout_seconds = peer_timeout_in(given, carries_on_);
  if (is_job_ && given.has("train_dir"))
    options.arbiter = make_folder_arbiter(given.text("train_dir"));
  patience_ = {patience_.seconds > 0 ? patience_.seconds : options.patience_seconds,
               3 * options.timeout_seconds, [given] { return has_finished(given); }};
  later_patience_seconds_ = options.patience_seconds;
  const bool is_finished = options.is_finished;
  exchange_ = make_group_exchange(std::move(options));
  if (is_finished) {
    std::this_thread::sleep_for(std::chrono::seconds(1));  // For those who wait to hear it.
    log_info("this run has finished");
    return ExitStatus::done;
  }
  if (seat.is_ps) serve();
  if (!carries_on_) {
    await_generation([](bool /*is_stranded*/) {});
    log_only_errors(!exchange_->is_chief());
  }
  return std::nullopt;
}

void Joining::await_generation(const std::function<void(bool)>& meanwhile) {
  Group& group = *exchange_->group();
  const bool is_first = group.generation().job == 0;
  trainerd::await_generation(group, patience_, meanwhile);
  patience_.seconds = later_patience_seconds_;
  malloc_trim(0);  // The last generation's buffers would otherwise stay, as holes in the heap.
  if (!is_first) return;
  const Member& chief = group.generation().members[0];
  if (seat_->is_ps) {
    if (seat_->is_by_hand) print_now(fmt::format("Running parameter server {}\n", seat_->index));
  } else if (!exchange_->is_chief() && seat_->is_by_hand) {
    log_info(fmt::format("{} of {} has joined. Worker {} shows the progress", seat_->name(),
                         exchange_->size(), chief.index));
  }
}

// The serving itself is on the network's thread. This ends with the job, by a PeerFailure.
void Joining::serve() {
  while (true) await_generation([](bool /*is_stranded*/) {});
}

void Joining::leave(ExitStatus status) {
  if (exchange_) exchange_->leave({status, "it was stopped"});
}

ExitStatus Joining::part(const Departure& departure) {
  const ExitStatus status = departure.status();
  const std::string message = departure.what();
  if (status == ExitStatus::failed || status == ExitStatus::bad_input) {
    log_error(seat_->is_by_hand ? message
                                : fmt::format("{} on {}: {}", seat_->name(), host_name(), message));
  } else {
    log_info(message);
  }
  const bool has_begun = is_late_ || exchange_->group()->generation().job != 0;
  if (!assignment_ || assignment_->doors_file.empty() || !has_begun) return status;
  return static_cast<ExitStatus>(departure.wants_restart         ? Parting::wants_restart
                                 : status == ExitStatus::done    ? Parting::done
                                 : status == ExitStatus::stopped ? Parting::stopped
                                                                 : Parting::failed);
}

ExitStatus Joining::report(const std::exception& exception) {
  if (const auto* departure = dynamic_cast<const Departure*>(&exception)) return part(*departure);
  const ExitStatus status = status_of(exception);
  const std::string message = exception.what();
  const bool is_by_hand = seat_ && seat_->is_by_hand;
  const bool is_alone = !seat_ ? launcher_.size == 1 : seat_->workers + seat_->ps_count == 1;
  const std::string name = seat_ ? seat_->name() : fmt::format("rank {}", launcher_.rank);
  Group* group = exchange_ ? exchange_->group() : nullptr;

  if (const auto* failure = dynamic_cast<const PeerFailure*>(&exception)) {
    if (status != ExitStatus::done && status != ExitStatus::stopped) {
      if (is_by_hand || !failure->ending.was_reported) log_error(message);
    } else if (group != nullptr && group->generation().job == 0) {
      log_info("this run has finished");
    } else if (group != nullptr && seat_->is_ps) {
      log_info(fmt::format("the job has {}. {} took in {} bytes",
                           status == ExitStatus::done ? "ended" : "stopped", name,
                           group->received_bytes()));
    }
  } else if (dynamic_cast<const SharedError*>(&exception) != nullptr) {
    if (is_by_hand || (exchange_ ? exchange_->is_chief() : launcher_.rank == 0)) log_error(message);
    if (exchange_) exchange_->leave({status, message});
  } else if (!exchange_ && !seat_) {
    // With no way to agree, the others give rank 0 time to speak before their exit ends it.
    if (launcher_.rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    if (launcher_.rank == 0 || status != ExitStatus::bad_input) log_error(message);
  } else if (group != nullptr && !group->is_member()) {
    return part(Departure(status, message));
  } else {
    // Only this process knows. Under MPI its exit makes the launcher end the others.
    const std::string named = fmt::format("{} on {}: {}", name, host_name(), message);
    log_error(is_alone || is_by_hand ? message : named);
    if (exchange_) group != nullptr ? group->end({status, named}) : exchange_->abort();
    if (!exchange_ && is_late_) return static_cast<ExitStatus>(Parting::failed);
  }
  return status;
}

}  // namespace trainerd
