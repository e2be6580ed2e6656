#include "daemon/node/jobs.h"

#include <sys/stat.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/node/program.h"

namespace trainerd::node {
namespace {

using Call = wire::NodeCall;
using Record = wire::JobRecord;

constexpr std::size_t kMaxEnded = 100;
constexpr double kGpuQuerySeconds = 2;
constexpr const char* kOrphaned = "the daemon died, and the job's roles with it";

// Touching the copy also keeps remove_old_programs from deleting it.
Path program_for(const wire::JobSpec& spec) {
  Path installed = installed_program(spec.build());
  std::error_code missing;
  std::filesystem::last_write_time(installed.parent_path().parent_path(),
                                   std::filesystem::file_time_type::clock::now(), missing);
  if (!missing) return installed;
  if (spec.build() == own_build()) return "/proc/self/exe";
  throw BadInput("its daemon is another build of trainerd. Restart it, or let SSH copy this one");
}

std::vector<launch::RoleAssignment> assignments_in(const Record& record, const Path& progress_file,
                                                   const Path& peers_file) {
  const wire::JobSpec& spec = record.spec();
  const int workers = own_share(spec).workers();
  TaskIdentity first{.job = spec.id(),
                     .workers = 0,
                     .rendezvous = parse_addresses(record.lobby()),
                     .local_workers = workers};
  int first_ps = 0;
  for (int i = 0; i < spec.shares_size(); ++i) {
    const wire::Share& share = spec.shares(i);
    first.index += i < spec.own_share() ? share.workers() : 0;
    first_ps += i < spec.own_share() ? share.ps() : 0;
    first.workers += share.is_added() ? 0 : share.workers();
    first.ps_count += share.ps();
  }
  std::vector<launch::RoleAssignment> assignments(workers + own_share(spec).ps(),
                                                  {first, false, progress_file, peers_file});
  for (int i = 0; i < std::ssize(assignments); ++i) {
    TaskIdentity& task = assignments[i].identity;
    task.is_ps = i >= workers;
    task.index = task.is_ps ? first_ps + i - workers : first.index + i;
    task.local_index = task.is_ps ? 0 : i;
  }
  return assignments;
}

void amend_shares(wire::JobSpec& spec, const wire::JobSpec& newer) {
  for (int i = spec.shares_size(); i < newer.shares_size(); ++i)
    *spec.add_shares() = newer.shares(i);
  spec.mutable_shares(newer.own_share())->set_addresses(own_share(newer).addresses());
}

// If a host that joins a running job cannot start, it only leaves. The job itself goes on.
launch::RoleSupervisor::Outcome local_outcome(const Record& record, ExitStatus status) {
  return {status, !record.spec().doors().empty()};
}

}  // namespace

NodeJobs::NodeJobs(Path folder, int cores) : folder_(std::move(folder)), cores_(cores) {
  for (const Path& entry : entries_of(folder_)) {
    const std::optional<Record> record = read_record(entry / "job");
    if (!record) continue;
    Job& job = jobs_[record->spec().id()] = {*record};
    last_order_ = std::max(last_order_, record->order());
    try {
      if (record->state() == Record::RUNNING && record->spec().shares_size() == 1)
        throw Failure("{}", kOrphaned);
      const int port = record->spec().lobby_port();
      if (record->state() == Record::QUEUED && record->spec().own_share() == 0) {
        job.listener = listen_on("", {port, port});
      }
    } catch (const Error& error) {
      end(job, local_outcome(job.record, ExitStatus::failed), error.what());
    }
  }
}

Record NodeJobs::prepare(const wire::JobSpec& spec, const std::string& rendezvous) {
  program_for(spec);  // It throws if this host cannot run the job's build.
  Job job;
  *job.record.mutable_spec() = spec;
  job.record.set_lobby(rendezvous);
  if (spec.own_share() == 0) {
    job.listener = listen_on("", PortRange::parse(flags_of(spec).port_range));
    const int port = own_end_of(job.listener.number()).port;
    job.record.mutable_spec()->set_lobby_port(port);
    job.record.set_lobby(Address{"127.0.0.1", port}.text());
  }
  const std::lock_guard lock(mutex_);
  if (is_shutting_down_) throw Failure("its daemon is shutting down");
  job.record.set_order(++last_order_);
  if (jobs_.contains(spec.id()) && jobs_[spec.id()].record.has_left()) jobs_.erase(spec.id());
  const auto [place, is_new] = jobs_.emplace(spec.id(), std::move(job));
  if (!is_new) throw Failure("it has a job {} already", spec.id());
  return snapshot(place->second);
}

Record NodeJobs::apply(const Call& call) {
  const std::lock_guard lock(mutex_);
  const Call::Kind kind = call.kind();
  Job& job = job_with_id(kind == Call::AMEND ? call.spec().id() : call.id());
  const bool has_ended = job.record.state() == Record::ENDED;
  if (kind == Call::COMMIT && job.record.state() == Record::PREPARED) commit(job, call.order());
  if (kind == Call::STOP && !has_ended) stop(job, call);
  if (kind == Call::KILL && job.roles) job.roles->kill();
  if (kind == Call::LEAVE && !has_ended)
    job.roles ? job.roles->retire() : end(job, {ExitStatus::done, true});
  if (kind == Call::AMEND) {
    amend_shares(*job.record.mutable_spec(), call.spec());
    save(job);
  }
  Record record = snapshot(job);
  if (kind == Call::INVITE) {
    *record.mutable_spec() = job.record.spec();
    record.mutable_spec()->set_doors(
        read_text_if_readable(file_of(call.id(), "doors")).value_or(""));
  }
  return record;
}

void NodeJobs::commit(Job& job, Index order) {
  Record queued = job.record;
  queued.set_order(order);
  queued.set_state(Record::QUEUED);
  write_record(file_of(queued.spec().id(), "job"), queued);
  job.record = queued;
  last_order_ = std::max(last_order_, order);
}

// If the job has already ended on another host, its status there becomes its status here.
void NodeJobs::stop(Job& job, const Call& call) {
  const auto cause = static_cast<ExitStatus>(call.cause());
  if (call.has_ended() || cause != ExitStatus::done) {
    job.roles ? job.roles->end_job(cause) : end(job, {cause, false});
  } else {
    job.roles ? job.roles->request_stop()
              : end(job, local_outcome(job.record, ExitStatus::stopped));
  }
}

std::vector<wire::JobSpec> NodeJobs::orphans() {
  const std::lock_guard lock(mutex_);
  std::vector<wire::JobSpec> specs;
  for (const auto& [id, job] : jobs_) {
    if (job.record.state() == Record::RUNNING && !job.roles) specs.push_back(job.record.spec());
  }
  return specs;
}

void NodeJobs::abandon(const std::string& id) {
  const std::lock_guard lock(mutex_);
  Job& job = job_with_id(id);
  if (job.record.state() == Record::RUNNING) end(job, {ExitStatus::failed, true}, kOrphaned);
}

void NodeJobs::rejoin(const wire::JobSpec& spec) {
  const std::lock_guard lock(mutex_);
  Job& job = job_with_id(spec.id());
  if (job.record.state() != Record::RUNNING) return;
  append_to_log(job,
                fmt::format("warning: on {}: {}. Starting them again", host_name(), kOrphaned));
  *job.record.mutable_spec() = spec;
  job.record.set_state(Record::QUEUED);
  job.record.clear_gpus();
  try {
    if (spec.own_share() == 0) job.listener = listen_on("", {spec.lobby_port(), spec.lobby_port()});
  } catch (const BadInput&) {
    return;  // Worker 0 takes another port, and finds the others in the peers file.
  }
}

void NodeJobs::cancel(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (jobs_.contains(id) && jobs_[id].record.state() == Record::PREPARED) jobs_.erase(id);
}

std::vector<Record> NodeJobs::list() {
  const std::lock_guard lock(mutex_);
  std::vector<Record> records;
  for (const Job* job : in_order()) {
    if (job->record.state() != Record::PREPARED) records.push_back(snapshot(*job));
  }
  return records;
}

Index NodeJobs::count_free(const std::vector<NodeGpu>& gpus) {
  const std::lock_guard lock(mutex_);
  return std::ssize(free_among(gpus));
}

bool NodeJobs::is_idle() {
  const std::lock_guard lock(mutex_);
  return ended_.empty() && std::ranges::all_of(jobs_, [](const auto& entry) {
           return entry.second.record.state() == Record::ENDED;
         });
}

std::vector<Record> NodeJobs::advance() {
  std::optional<std::vector<NodeGpu>> gpus;
  if (std::exchange(wants_gpus_, false) &&
      (!since_gpu_query_ || since_gpu_query_->seconds() > kGpuQuerySeconds)) {
    gpus = query_gpus();
    since_gpu_query_.emplace();
  }
  const std::lock_guard lock(mutex_);
  for (auto& [id, job] : jobs_) {
    if (!job.roles) continue;
    const auto warn = [this, &job = job](const std::string& line) {
      append_to_log(job, "warning: " + line);
    };
    if (const std::optional<launch::RoleSupervisor::Outcome> outcome = job.roles->poll(warn))
      end(job, *outcome);
  }
  const Job* blocker = nullptr;
  for (Job* job : in_order()) {
    if (job->record.state() > Record::QUEUED || is_shutting_down_) continue;
    if (blocker != nullptr) {
      job->record.set_progress("waits behind job " + blocker->record.spec().id());
    } else if (job->record.state() == Record::PREPARED || !try_to_start(*job, gpus)) {
      blocker = job;
    }
  }
  prune();
  return std::exchange(ended_, {});
}

bool NodeJobs::shut_down() {
  const std::lock_guard lock(mutex_);
  bool any_runs = false;
  for (auto& [id, job] : jobs_) {
    if (job.roles && !is_shutting_down_) job.roles->request_stop();
    any_runs = any_runs || job.roles;
  }
  is_shutting_down_ = true;
  return any_runs;
}

NodeJobs::Job& NodeJobs::job_with_id(const std::string& id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) throw BadInput("there is no job {}", printable(id));
  return found->second;
}

// The map is sorted by id, so the stable sort breaks ties in the same way on all hosts.
std::vector<NodeJobs::Job*> NodeJobs::in_order() {
  std::vector<Job*> all;
  all.reserve(jobs_.size());
  for (auto& [id, job] : jobs_) all.push_back(&job);
  std::ranges::stable_sort(all, {}, [](const Job* job) { return job->record.order(); });
  return all;
}

Record NodeJobs::snapshot(const Job& job) const {
  Record record = without_secrets(job.record);
  if (!job.roles) return record;
  const std::string id = record.spec().id();
  const auto read = [&](const char* name) {
    return std::string(trim(read_text_if_readable(file_of(id, name)).value_or("")));
  };
  record.set_progress(read("progress"));
  record.set_model(read("model"));
  if (const std::optional<double> top1 = parse_number<double>(read("top1"))) record.set_top1(*top1);
  struct stat status {};
  if (stat(file_of(id, "progress").c_str(), &status) == 0)
    record.set_progress_time(static_cast<double>(status.st_mtime));
  for (const launch::RoleSupervisor::Role& role : job.roles->roles()) {
    if (!role.child) continue;
    Record::Role& entry = *record.add_roles();
    entry.set_is_ps(role.assignment.identity.is_ps);
    entry.set_index(role.assignment.identity.index);
    entry.set_pid(role.child->pid());
  }
  return record;
}

// nvidia-smi does not show a job that has only just started, so this also skips the jobs' GPUs.
std::vector<std::string> NodeJobs::free_among(const std::vector<NodeGpu>& gpus) const {
  std::vector<std::string> free;
  for (const NodeGpu& gpu : gpus) {
    if (!gpu.is_busy) free.push_back(gpu.uuid);
  }
  for (const auto& [id, job] : jobs_) {
    if (!job.roles) continue;
    for (const std::string& uuid : job.record.gpus()) std::erase(free, uuid);
  }
  return free;
}

bool NodeJobs::try_to_start(Job& job, const std::optional<std::vector<NodeGpu>>& gpus) {
  const wire::Share& share = own_share(job.record.spec());
  int free_cores = cores_;
  for (const auto& [id, other] : jobs_) {
    if (other.roles) free_cores -= own_share(other.record.spec()).cores();
  }
  if (std::min(share.cores(), cores_) > free_cores) {
    job.record.set_progress(fmt::format("waits for {}", count_of(share.cores(), "core")));
    return false;
  }
  if (share.gpus() > 0) {
    wants_gpus_ = true;
    if (!gpus) return false;
    const std::vector<std::string> free = free_among(*gpus);
    job.record.set_progress(
        fmt::format("waits for {}, and {} free", count_of(share.gpus(), "GPU"),
                    free.empty() ? "none is" : fmt::format("only {}", free.size())));
    if (std::ssize(free) < share.gpus()) return false;
    for (int i = 0; i < share.gpus(); ++i) job.record.add_gpus(free[i]);
  }
  try {
    start(job);
  } catch (const Error& error) {
    end(job, local_outcome(job.record, ExitStatus::failed), error.what());
  }
  return true;
}

void NodeJobs::start(Job& job) {
  Record& record = job.record;
  const wire::JobSpec& spec = record.spec();
  std::vector<File> files;
  files.push_back(File::for_reading("/dev/null"));
  files.push_back(File::for_appending(file_of(spec.id(), "output")));
  files.push_back(File::for_appending(file_of(spec.id(), "log")));
  if (!spec.doors().empty()) write_atomically(file_of(spec.id(), "doors"), spec.doors());
  ChildOptions program{.words = {program_for(spec)},
                       .descriptors = {{0, files[0].descriptor()},
                                       {1, files[1].descriptor()},
                                       {2, files[2].descriptor()}},
                       .has_own_session = true};
  for (const wire::Pair& flag : spec.flags()) {
    program.words.push_back(fmt::format("--{}={}", flag.name(), flag.value()));
  }
  for (const wire::Pair& variable : spec.variables())
    program.variables[variable.name()] = variable.value();
  program.variables["TRAINERD_TOKEN"] = spec.token();
  program.variables["CUDA_VISIBLE_DEVICES"] =
      join(std::vector<std::string>(record.gpus().begin(), record.gpus().end()), ",");
  record.set_state(Record::RUNNING);
  record.clear_progress();
  save(job);
  job.roles = std::make_unique<launch::RoleSupervisor>(
      program, std::move(files),
      assignments_in(record, file_of(spec.id(), "progress"), file_of(spec.id(), "doors")),
      std::move(job.listener), flags_of(spec).max_restarts, flags_of(spec).peer_timeout_seconds);
  log_info(fmt::format("job {} has started", spec.id()));
}

void NodeJobs::end(Job& job, launch::RoleSupervisor::Outcome outcome, const std::string& error) {
  if (!error.empty()) append_to_log(job, fmt::format("error: on {}: {}", host_name(), error));
  if (!job.roles) job.record.clear_progress();
  job = {snapshot(job)};
  job.record.set_state(Record::ENDED);
  job.record.set_exit_status(static_cast<int>(outcome.status));
  job.record.set_has_left(outcome.has_left && job.record.spec().shares_size() > 1);
  save(job);
  if (!outcome.has_left) ended_.push_back(job.record);
  log_info(fmt::format("job {} has ended with status {}", job.record.spec().id(),
                       job.record.exit_status()));
}

// A full disk must not end the daemon, and with it the jobs.
void NodeJobs::append_to_log(const Job& job, const std::string& line) const try {
  File::for_appending(file_of(job.record.spec().id(), "log"))
      .write(fmt::format("trainerd: {}\n", line));
} catch (const Failure& failure) {
  log_warning(failure.what());
}

void NodeJobs::save(const Job& job) const try {
  write_record(file_of(job.record.spec().id(), "job"), job.record);
} catch (const Failure& failure) {
  log_warning(failure.what());
}

void NodeJobs::prune() {
  std::vector<Job*> ended = in_order();
  std::erase_if(ended, [](const Job* job) { return job->record.state() != Record::ENDED; });
  if (ended.size() <= kMaxEnded) return;
  const std::string id = ended.front()->record.spec().id();
  std::error_code ignored;
  std::filesystem::remove_all(folder_ / id, ignored);
  jobs_.erase(id);
}

}  // namespace trainerd::node
