#include "daemon/node/serve.h"

#include <fcntl.h>

#include <future>
#include <list>

#include "base/host.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "comm/rpc/line.h"
#include "daemon/launch/signals.h"
#include "daemon/node/jobs.h"
#include "daemon/node/neighbours.h"
#include "daemon/node/program.h"

namespace trainerd {
namespace {

using Call = wire::NodeCall;
using Answer = wire::NodeAnswer;

constexpr double kSilenceSeconds = 120;  // A client that follows a job calls far more often.
constexpr double kFirstCallSeconds = 10;
constexpr double kIdleSeconds = 0.2;

constexpr std::size_t kMostClients = 256;

// The lock dies with the daemon, and its file holds the port.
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

// The daemon runs trainerd's own roles, so nothing in a job may name other code to run.
void check_shape(const wire::JobSpec& spec) {
  constexpr int kMostRoles = 1024;
  const auto is_name = [](const std::string& name) {
    return !name.empty() && std::all_of(name.begin(), name.end(), [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_';
    });
  };
  const auto is_count = [&](int count) { return count >= 0 && count <= kMostRoles; };
  if (!is_plain_name(spec.id()) || !is_plain_name(spec.build()) || spec.token().empty() ||
      spec.own_share() < 0 || spec.own_share() >= spec.shares_size() ||
      !is_count(own_share(spec).workers()) || !is_count(own_share(spec).ps())) {
    throw BadInput("the job's description is not whole");
  }
  for (const wire::Pair& flag : spec.flags()) {
    if (is_name(flag.name()) &&
        !is_among(flag.name(), {"flagfile", "hosts", "hostfile", "ssh_command"}))
      continue;
    throw BadInput("a job cannot have the flag --{}", printable(flag.name()));
  }
  for (const wire::Pair& variable : spec.variables()) {
    if (is_name(variable.name()) &&
        !is_among(variable.name(), {"LD_PRELOAD", "LD_AUDIT", "CUDA_VISIBLE_DEVICES"}))
      continue;
    throw BadInput("a job cannot set ${}", printable(variable.name()));
  }
}

void check_files(const wire::JobSpec& spec) {
  const std::string data = flag_in(spec, "data_dir");
  if (data.empty() || own_share(spec).workers() == 0 || access(data.c_str(), R_OK) == 0) return;
  throw BadInput("cannot read the data folder {}: {}", data, system_error_text());
}

void check_ports(const wire::JobSpec& spec) {
  const PortRange ports = PortRange::parse(flag_in(spec, "port_range"));
  const bool has_ps = std::any_of(spec.shares().begin(), spec.shares().end(),
                                  [](const wire::Share& share) { return share.ps() > 0; });
  const int count =
      has_ps ? own_share(spec).ps() + (spec.own_share() == 0 ? 1 : 0) : own_share(spec).workers();
  std::vector<Descriptor> sockets(ports.first > 0 ? count : 0);
  for (Descriptor& socket : sockets) socket = listen_on("", ports);
}

// Whole lines, unless no more will come.
std::string read_from(const Path& path, Index offset, bool has_ended) {
  constexpr Index kMostBytes = 256 << 10;
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return "";
  std::string text(kMostBytes, '\0');
  text.resize(File::for_reading(path).read_at(offset, std::as_writable_bytes(std::span(text))));
  const std::size_t whole = text.rfind('\n') + 1;
  if (whole > 0 || (!has_ended && std::ssize(text) < kMostBytes)) text.resize(whole);
  return text;
}

class Daemon {
 public:
  explicit Daemon(const Settings& given)
      : lock_(lock_node()),
        keyring_{given.boolean("on_demand") ? "" : Keyring::of_user().own,
                 {node_folder() / "tokens"}},
        cores_(static_cast<int>(Cores().allowed_to(0).size())),
        jobs_(node_folder() / "jobs", cores_) {
    own_build();  // Before a newer one takes its files' place.
    Descriptor socket = listen_on(
        "", PortRange::parse(given.text(given.has("daemon_port") ? "daemon_port" : "port_range")));
    port_ = own_end_of(socket.number()).port;
    listener_ = network_.listen(std::move(socket), keys_for(keyring_, {kNodePurpose}));
    lock_.write(fmt::format("{} {}\n", port_, getpid()));
    log_info(fmt::format("serving on port {} of {}", port_, host_name()));
    if (jobs_.is_idle()) remove_old_programs();
  }

  void run(bool is_on_demand) {
    double patience = kFirstCallSeconds;
    for (const wire::JobSpec& job : jobs_.orphans()) {
      tasks_.push_back(
          std::async(std::launch::async, [=, this] { neighbours_.reclaim(job, port_, jobs_); }));
    }
    for (Stopwatch idle; !is_on_demand || idle.seconds() < patience;) {
      const SharedChannel caller = listener_->accept(0.03);
      if (caller && tasks_.size() < kMostClients) {
        tasks_.push_back(std::async(std::launch::async, [=, this] { attend(Line(caller)); }));
        patience = kIdleSeconds;
      }
      for (const wire::JobRecord& job : jobs_.advance()) {
        tasks_.push_back(
            std::async(std::launch::async, [=, this] { neighbours_.tell_of_end(job); }));
      }
      tasks_.remove_if([](const std::future<void>& task) {
        return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      if (stop_was_requested() && !jobs_.wind_down()) return;
      if (!tasks_.empty() || !jobs_.is_idle()) idle.lap();
    }
  }

 private:
  void attend(Line client) {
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
    for (const std::string& id : prepared) jobs_.forget(id);
  }

  void respond(const Call& call, Answer& answer) {
    switch (call.kind()) {
      case Call::DESCRIBE:
        return describe(call.interfaces(), *answer.mutable_description());
      case Call::PREPARE:
        check_shape(call.spec());
        check_files(call.spec());
        check_ports(call.spec());
        *answer.add_jobs() = jobs_.prepare(call.spec(), neighbours_.find_lobby(call.spec()));
        return;
      case Call::COMMIT:
        *answer.add_jobs() = jobs_.commit(call.id(), call.order());
        return;
      case Call::STOP:
        *answer.add_jobs() = jobs_.stop(call.id(), static_cast<ExitStatus>(call.cause()),
                                        call.has_ended() || call.cause() != 0);
        return;
      case Call::INVITE:
        *answer.add_jobs() = jobs_.invite(call.id());
        return;
      case Call::AMEND:
        check_shape(call.spec());
        return jobs_.amend(call.spec());
      case Call::LEAVE:
        return jobs_.leave(call.id());
      case Call::KILL:
        return jobs_.kill(call.id());
      case Call::GREET:
        return;
      case Call::LIST:
        for (const wire::JobRecord& record : jobs_.list()) *answer.add_jobs() = record;
        return;
      case Call::READ: {
        const bool has_ended =
            (*answer.add_jobs() = jobs_.find(call.id())).state() == wire::JobRecord::ENDED;
        answer.set_output(read_from(jobs_.output_of(call.id()), call.output_offset(), has_ended));
        answer.set_log(read_from(jobs_.log_of(call.id()), call.log_offset(), has_ended));
        return;
      }
      default:
        throw BadInput("its daemon is too old for this. Restart it");
    }
  }

  void describe(const std::string& interfaces, Answer::Description& description) {
    const std::vector<NodeCard> cards = survey_cards();
    description.set_instance(instance_);
    description.set_addresses(text_of(at_port(own_addresses(interfaces), port_)));
    description.set_cores(cores_);
    description.set_gpus(static_cast<int>(cards.size()));
    description.set_free_gpus(static_cast<int>(jobs_.count_free(cards)));
  }

  File lock_;
  Keyring keyring_;
  std::string instance_ = random_token();
  int cores_;
  int port_ = 0;
  NodeJobs jobs_;
  Network network_;
  Neighbours neighbours_{network_, keyring_};
  std::unique_ptr<Listener> listener_;
  std::list<std::future<void>> tasks_;
};

}  // namespace

void serve_node(const Settings& given) {
  Daemon daemon(given);
  shed_start_up_memory();
  daemon.run(given.boolean("on_demand"));
  std::_Exit(0);  // A client's thread may hang on a disk, and all is saved.
}

std::optional<int> local_daemon_port() {
  const File file = File::for_updating(lock_file());
  struct flock whole {};
  whole.l_type = F_WRLCK;
  if (fcntl(file.descriptor(), F_OFD_GETLK, &whole) != 0 || whole.l_type == F_UNLCK)
    return std::nullopt;
  return parse_number<int>(split(read_text_if_readable(lock_file()).value_or(""), ' ')[0]);
}

}  // namespace trainerd
