#include "daemon/node/serve.h"

#include <fcntl.h>

#include <future>
#include <list>

#include "base/host.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/nfs.h"
#include "base/text.h"
#include "comm/rpc/blocking_channel.h"
#include "daemon/launch/signals.h"
#include "daemon/node/jobs.h"
#include "daemon/node/peer_daemons.h"
#include "daemon/node/program.h"

namespace trainerd::node {
namespace {

using Call = wire::NodeCall;
using Answer = wire::NodeAnswer;

constexpr double kSilenceSeconds = 120;  // A client that follows a job calls far more often.
constexpr double kFirstCallSeconds = 10;
constexpr double kIdleSeconds = 0.2;
constexpr std::size_t kMaxClients = 256;

// The running daemon holds a lock on this file, and writes its port and process id into it.
Path lock_file() { return node_folder() / "daemon"; }

File lock_node() {
  File file = File::for_updating(lock_file());
  struct flock whole {};
  whole.l_type = F_WRLCK;
  if (fcntl(file.descriptor(), F_OFD_SETLK, &whole) == 0) {
    file.truncate(0);
    return file;
  }
  if (errno == EAGAIN || errno == EACCES)
    throw BadInput("your daemon runs on {} already", host_name());
  throw BadInput("cannot lock {}: {}. Set $XDG_STATE_HOME to a local folder", lock_file().string(),
                 system_error_text());
}

// The daemon runs only trainerd itself, so no flag or variable of a job may name other code to run.
void check_spec(const wire::JobSpec& spec) {
  constexpr int kMaxRoles = 1024;
  const auto is_count = [&](int count) { return count >= 0 && count <= kMaxRoles; };
  if (!is_plain_name(spec.id()) || !is_plain_name(spec.build()) || spec.token().empty() ||
      spec.own_share() < 0 || spec.own_share() >= spec.shares_size() ||
      !is_count(own_share(spec).workers()) || !is_count(own_share(spec).ps())) {
    throw BadInput("the job's description is incomplete");
  }
  for (const wire::Pair& flag : spec.flags()) {
    if (config::is_identifier(flag.name()) &&
        !is_among(flag.name(), {"flagfile", "recipe", "hosts", "hostfile", "ssh_command"}))
      continue;
    throw BadInput("a job cannot have the flag --{}", printable(flag.name()));
  }
  for (const wire::Pair& variable : spec.variables()) {
    if (config::is_identifier(variable.name()) &&
        !is_among(variable.name(), {"LD_PRELOAD", "LD_AUDIT", "CUDA_VISIBLE_DEVICES"}))
      continue;
    throw BadInput("a job cannot set ${}", printable(variable.name()));
  }
}

// Refuses a job whose data this host cannot read, or for which --port_range has too few free ports.
void check_resources(const wire::JobSpec& spec) {
  for (const auto& [flag, path] : flags_of(spec).data_paths) {
    if (own_share(spec).workers() == 0) continue;
    revalidate(path);
    if (access(path.c_str(), R_OK) == 0) continue;
    const std::string reason = system_error_text();
    throw BadInput("cannot read {} {}: {}", flag == "data_dir" ? "the data folder" : "--" + flag,
                   path.string(), reason);
  }
  const PortRange ports = PortRange::parse(flags_of(spec).port_range);
  const bool has_ps =
      std::ranges::any_of(spec.shares(), [](const wire::Share& share) { return share.ps() > 0; });
  const int count =
      has_ps ? own_share(spec).ps() + (spec.own_share() == 0 ? 1 : 0) : own_share(spec).workers();
  std::vector<Descriptor> sockets(ports.first > 0 ? count : 0);
  for (Descriptor& socket : sockets) socket = listen_on("", ports);
}

// Returns only whole lines, unless the job has ended or a line is too long for one answer.
std::string read_from(const Path& path, Index offset, bool has_ended) {
  constexpr Index kMaxBytes = 256 << 10;
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return "";
  std::string text(kMaxBytes, '\0');
  text.resize(File::for_reading(path).read_at(offset, std::as_writable_bytes(std::span(text))));
  const std::size_t whole = text.rfind('\n') + 1;
  if (whole > 0 || (!has_ended && std::ssize(text) < kMaxBytes)) text.resize(whole);
  return text;
}

class Daemon {
 public:
  explicit Daemon(const config::ServeConfig& config)
      : lock_(lock_node()),
        keyring_{config.on_demand ? "" : Keyring::of_user().own, {node_folder() / "tokens"}},
        cores_(static_cast<int>(CpuTopology().allowed_to(0).size())),
        jobs_(node_folder() / "jobs", cores_) {
    own_build();  // This hashes the program now, before a rebuild can replace its files.
    Descriptor socket = listen_on("", PortRange::parse(config.ports));
    port_ = own_end_of(socket.number()).port;
    listener_ = network_.listen(std::move(socket), keys_for(keyring_, {kNodePurpose}));
    lock_.write(fmt::format("{} {}\n", port_, getpid()));
    log_info(fmt::format("serving on port {} of {}", port_, host_name()));
    if (jobs_.is_idle()) remove_old_programs();
  }

  void run(bool is_on_demand) {
    double max_idle_seconds = kFirstCallSeconds;
    for (const wire::JobSpec& job : jobs_.orphans())
      spawn([=, this] { peers_.recover(job, port_, jobs_); });
    for (Stopwatch idle; !is_on_demand || idle.seconds() < max_idle_seconds;) {
      const SharedChannel caller = listener_->accept(0.03);
      if (caller && tasks_.size() < kMaxClients) {
        spawn([=, this] { serve_client(BlockingChannel(caller)); });
        max_idle_seconds = kIdleSeconds;
      }
      for (const wire::JobRecord& job : jobs_.advance())
        spawn([=, this] { peers_.announce_end(job); });
      tasks_.remove_if([](const std::future<void>& task) {
        return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      if (launch::stop_was_requested() && !jobs_.shut_down()) return;
      if (!tasks_.empty() || !jobs_.is_idle()) idle.lap();
    }
  }

 private:
  void spawn(const std::function<void()>& task) {
    tasks_.push_back(std::async(std::launch::async, task));
  }

  void serve_client(BlockingChannel client) {
    std::vector<std::string> prepared;
    try {
      while (const std::optional<Call> call = client.receive<Call>(kSilenceSeconds)) {
        Answer answer;
        try {
          respond(*call, answer);
          if (call->kind() == Call::PREPARE) prepared.push_back(call->spec().id());
        } catch (const Error& error) {
          answer.set_error_status(static_cast<int>(error.status()));
          answer.set_error(error.what());
        }
        client.send(answer);
      }
    } catch (const Failure&) {
      // The client has gone.
    }
    for (const std::string& id : prepared) jobs_.cancel(id);
  }

  void respond(const Call& call, Answer& answer) {
    switch (call.kind()) {
      case Call::DESCRIBE:
        return describe(call.interfaces(), *answer.mutable_description());
      case Call::PREPARE:
        check_spec(call.spec());
        check_resources(call.spec());
        *answer.add_jobs() = jobs_.prepare(call.spec(), peers_.find_rendezvous(call.spec()));
        return;
      case Call::AMEND:
        check_spec(call.spec());
        [[fallthrough]];
      case Call::COMMIT:
      case Call::STOP:
      case Call::INVITE:
      case Call::LEAVE:
      case Call::KILL:
        *answer.add_jobs() = jobs_.apply(call);
        return;
      case Call::GREET:
        return;
      case Call::LIST:
        for (const wire::JobRecord& record : jobs_.list()) *answer.add_jobs() = record;
        return;
      case Call::READ: {
        const bool has_ended =
            (*answer.add_jobs() = jobs_.apply(call)).state() == wire::JobRecord::ENDED;
        answer.set_output(
            read_from(jobs_.file_of(call.id(), "output"), call.output_offset(), has_ended));
        answer.set_log(read_from(jobs_.file_of(call.id(), "log"), call.log_offset(), has_ended));
        return;
      }
      default:
        throw BadInput(
            "its daemon is from an earlier release, which lacks this command. Restart it");
    }
  }

  void describe(const std::string& interfaces, Answer::Description& description) {
    const std::vector<NodeGpu> gpus = query_gpus();
    description.set_instance(instance_);
    description.set_addresses(text_of(at_port(own_addresses(interfaces), port_)));
    description.set_cores(cores_);
    description.set_gpus(static_cast<int>(gpus.size()));
    description.set_free_gpus(static_cast<int>(jobs_.count_free(gpus)));
  }

  File lock_;
  Keyring keyring_;
  std::string instance_ = random_token();
  int cores_;
  int port_ = 0;
  NodeJobs jobs_;
  Network network_;
  PeerDaemons peers_{network_, keyring_};
  std::shared_ptr<Listener> listener_;
  std::list<std::future<void>> tasks_;
};

}  // namespace

void serve_node(const config::ServeConfig& config) {
  Daemon daemon(config);
  release_startup_memory();
  daemon.run(config.on_demand);
  std::_Exit(0);  // All is saved, and joining a thread that hangs on a disk would never end.
}

std::optional<int> local_daemon_port() {
  const File file = File::for_updating(lock_file());
  struct flock whole {};
  whole.l_type = F_WRLCK;
  if (fcntl(file.descriptor(), F_OFD_GETLK, &whole) != 0 || whole.l_type == F_UNLCK)
    return std::nullopt;
  return parse_number<int>(split(read_text_if_readable(lock_file()).value_or(""), ' ')[0]);
}

}  // namespace trainerd::node
