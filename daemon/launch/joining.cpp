#include "daemon/launch/joining.h"

#include <fcntl.h>

#include <thread>

#include "base/checksum.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "comm/agree.h"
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

MeetingOptions options_for(Seat seat, const Settings& given) {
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
          .hooks = {apply_served_update, stop_was_requested}};
}

// Hosts may share the user's home folder, or only the train folder.
Keyring keyring_for(const Seat& seat, const Settings& given) {
  Keyring keyring = Keyring::of_user();
  if (!environment("TRAINERD_TOKEN").value_or("").empty()) return keyring;
  if (given.has("train_dir")) {
    keyring.places = {Path(given.text("train_dir")) / ".token"};
    try {
      if (seat.is_chief()) keep_token(keyring.places[0], random_token());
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
void invite(MeetingOptions& options, const std::function<std::string(const std::string&)>& share) {
  constexpr std::size_t kMostAddresses = 4;  // A launcher carries few bytes.
  std::string word;
  if (options.seat.is_chief()) {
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
void appoint(MeetingOptions& options, const Launcher& launcher) {
  constexpr int kCandidates = 8;
  const PortRange all = options.ports.first > 0 ? options.ports : PortRange{20'000, 29'999};
  const int choices = std::max(all.last - all.first + 2 - kCandidates, 1);
  const int first = all.first + static_cast<int>(crc32c(bytes_of(launcher.job)) % choices);
  const PortRange few{first, std::min(first + kCandidates - 1, all.last)};
  options.seat.job = launcher.job;
  for (int port = few.first; port <= few.last; ++port) {
    options.seat.lobby.push_back({launcher.first_host, port});
  }
  if (options.seat.is_chief()) options.listener = listen_on("", few);
}

ExitStatus serve(Party& party, const Seat& seat) {
  if (seat.is_by_hand) print_now(fmt::format("Running parameter server {}\n", seat.index));
  std::optional<Ending> ending;
  while (!(ending = party.server->await_end(1))) {
  }
  if (ending->status != ExitStatus::done && ending->status != ExitStatus::stopped) {
    throw PeerFailure(*ending);
  }
  log_info(fmt::format("the job has {}. {} took in {} bytes",
                       ending->status == ExitStatus::done ? "ended" : "stopped", seat.name(),
                       party.server->received_bytes()));
  return ending->status;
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
  }
  return run_here(words, seats, {{"TRAINERD_TOKEN", random_token()}}, std::move(listener));
}

ExitStatus status_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->status() : ExitStatus::failed;
}

std::optional<NamedCluster> named_cluster(const Launcher& launcher, const Settings& given) {
  std::optional<NamedCluster> cluster = NamedCluster::in_flags(given);
  const bool is_under_mpirun = launcher.name == std::string_view("mpirun");
  return cluster || is_under_mpirun ? cluster : NamedCluster::in_tf_config();
}

}  // namespace

Joining::Joining(Launcher& launcher) : launcher_(launcher) {
  if (const std::optional<Assignment> assigned = Assignment::of_this_process()) {
    seat_ = assigned->seat;
    launcher = {.progress_file = assigned->progress_file};
  }
  log_only_errors(seat_ ? !seat_->is_chief() : launcher.rank != 0);
}

void Joining::agree(const std::function<void()>& work) {
  if (!exchange_) exchange_ = launcher_.join_mpi();
  exchange_ ? together(*exchange_, work) : work();
}

std::optional<ExitStatus> Joining::join(const Settings& given,
                                        const std::vector<std::string>& words) {
  if (const std::optional<Assignment> assigned = Assignment::of_this_process()) {
    MeetingOptions options = options_for(assigned->seat, given);
    options.keyring = keyring_for(options.seat, given);
    if (options.seat.is_by_hand)
      options.terms = named_cluster({}, given).value_or(NamedCluster()).terms();
    if (assigned->has_listener) {
      fcntl(Assignment::kListener, F_SETFD, FD_CLOEXEC);
      options.listener = Descriptor(Assignment::kListener);
    }
    if (!assigned->progress_file.empty()) options.patience_seconds = kQueueSeconds;
    return take_seat(std::move(options));
  }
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

void Joining::join_as_ranks() {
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
  MeetingOptions options = options_for(*seat_, given);
  options.terms = cluster.terms();
  options.is_finished = has_finished(given);
  if (options.is_finished && !options.seat.is_chief()) {
    log_info("this run has finished");
    return ExitStatus::done;
  }
  if (local_workers == 1 || options.seat.is_ps || options.is_finished) {
    if (options.seat.workers + options.seat.ps_count > 1)
      options.keyring = keyring_for(options.seat, given);
    return take_seat(std::move(options));
  }
  // Only the first has a port that the user opened, so only it serves.
  std::vector<Seat> seats(local_workers, options.seat);
  for (int i = 1; i < local_workers; ++i) {
    seats[i].index += i;
    seats[i].may_serve = false;
  }
  return run_here(words, seats, {}, Descriptor());
}

std::optional<ExitStatus> Joining::join_ranks(const Settings& given) {
  const auto ps_count = static_cast<int>(given.integer("num_ps"));
  const bool wants_servers =
      ps_count > 0 || !given.boolean("cross_replica_sync") ||
      is_among(given.text("variable_update"), {"parameter_server", "distributed_replicated"});
  MeetingOptions options;
  agree([&] {
    if (local_workers_in(given) > 1) {
      throw BadInput(
          "{} starts the workers, one for each GPU. Leave out --num_gpus and --local_workers",
          launcher_.name);
    }
    options = options_for(seat_of_rank(launcher_, ps_count), given);
    options.patience_seconds = std::min(options.patience_seconds, kLaunchSeconds);
  });
  if (exchange_) {
    require_same(*exchange_, "--num_ps and way to exchange",
                 fmt::format("{}, {}", ps_count, wants_servers ? "servers" : "all-reduce"));
    if (!wants_servers) return std::nullopt;
    invite(options, [&](const std::string& word) { return text_from_chief(*exchange_, word); });
    exchange_.reset();
    return take_seat(std::move(options));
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
  return take_seat(std::move(options));
}

std::optional<ExitStatus> Joining::take_seat(MeetingOptions options) {
  const Seat seat = seat_.emplace(options.seat);
  if (seat.workers + seat.ps_count == 1) {
    exchange_ = make_lone_exchange();
    return std::nullopt;
  }
  std::unique_ptr<Party> party = meet(std::move(options));
  if (!party) {
    log_info("this run has finished");
    return ExitStatus::done;
  }
  if (seat.is_ps) return serve(*party, seat);
  if (!seat.is_chief()) {
    log_info(
        fmt::format("{} of {} has joined. Worker 0 shows the progress", seat.name(), seat.workers));
    log_only_errors(true);
  }
  exchange_ = make_ps_exchange(std::move(party), seat, request_stop);
  return std::nullopt;
}

void Joining::leave(ExitStatus status) {
  if (exchange_) exchange_->leave({status, "it was stopped"});
}

ExitStatus Joining::report(const std::exception& exception) {
  const ExitStatus status = status_of(exception);
  const bool is_by_hand = seat_ && seat_->is_by_hand;
  // Its place among all of the job's processes.
  const int rank = !seat_ ? launcher_.rank : seat_->index + (seat_->is_ps ? seat_->workers : 0);
  const bool is_alone = !seat_ ? launcher_.size == 1 : seat_->workers + seat_->ps_count == 1;
  const std::string name = seat_ ? seat_->name() : fmt::format("rank {}", rank);
  std::string message = exception.what();

  if (const auto* failure = dynamic_cast<const PeerFailure*>(&exception)) {
    const Ending& cause = failure->ending;
    if (is_by_hand || (!cause.was_reported && rank == (cause.worker == 0 ? 1 : 0)))
      log_error(message);
  } else if (dynamic_cast<const SharedError*>(&exception) != nullptr) {
    if (is_by_hand || rank == 0) log_error(message);
  } else if (!exchange_ && status == ExitStatus::stopped) {
    log_info(message);
  } else if (!exchange_ && !seat_) {
    // With no way to agree, the others give rank 0 time to speak before their exit ends it.
    if (rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    if (rank == 0 || status != ExitStatus::bad_input) log_error(message);
  } else {
    // Only this process knows. Under MPI its exit makes the launcher end the others.
    if (exchange_ && exchange_->store() == nullptr) exchange_->abort();
    log_error(is_alone || is_by_hand ? message
                                     : fmt::format("{} on {}: {}", name, host_name(), message));
  }
  if (exchange_) exchange_->leave({status, message, -1, true});
  return status;
}

}  // namespace trainerd
