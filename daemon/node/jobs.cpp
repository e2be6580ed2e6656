#include "daemon/node/jobs.h"

#include <sys/stat.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/job/settings.h"
#include "daemon/node/program.h"

namespace trainerd {
namespace {

using Record = wire::JobRecord;

constexpr std::size_t kMostEnded = 100;
constexpr double kSurveySeconds = 2;
constexpr const char* kOrphaned = "the daemon died, and the job's roles with it";

Path program_for(const wire::JobSpec& spec) {
  Path installed = installed_program(spec.build());
  std::error_code missing;
  std::filesystem::last_write_time(installed.parent_path().parent_path(),
                                   std::filesystem::file_time_type::clock::now(), missing);
  if (!missing) return installed;
  if (spec.build() == own_build()) return "/proc/self/exe";
  throw BadInput("its daemon is another build of trainerd. Restart it, or let SSH copy this one");
}

std::vector<Assignment> assignments_in(const Record& record, const Path& progress_file,
                                       const Path& doors_file) {
  const wire::JobSpec& spec = record.spec();
  const int workers = own_share(spec).workers();
  Seat first{.job = spec.id(),
             .workers = 0,
             .lobby = parse_addresses(record.lobby()),
             .local_workers = workers};
  int first_ps = 0;
  for (int i = 0; i < spec.shares_size(); ++i) {
    const wire::Share& share = spec.shares(i);
    first.index += i < spec.own_share() ? share.workers() : 0;
    first_ps += i < spec.own_share() ? share.ps() : 0;
    first.workers += share.is_added() ? 0 : share.workers();
    first.ps_count += share.ps();
  }
  std::vector<Assignment> assignments(workers + own_share(spec).ps(),
                                      {first, false, progress_file, doors_file});
  for (int i = 0; i < std::ssize(assignments); ++i) {
    Seat& seat = assignments[i].seat;
    seat.is_ps = i >= workers;
    seat.index = seat.is_ps ? first_ps + i - workers : first.index + i;
    seat.local_index = seat.is_ps ? 0 : i;
  }
  return assignments;
}

Index most_restarts_in(const wire::JobSpec& spec) {
  Settings flags;
  flags.set("max_restarts", flag_in(spec, "max_restarts"));
  return flags.integer("max_restarts");
}

// A host that joins late cannot fail the job.
Roles::End own_end(const Record& record, ExitStatus status) {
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
      end(job, own_end(job.record, ExitStatus::failed), error.what());
    }
  }
}

Record NodeJobs::prepare(const wire::JobSpec& spec, const std::string& lobby) {
  program_for(spec);
  Job job;
  *job.record.mutable_spec() = spec;
  job.record.set_lobby(lobby);
  if (spec.own_share() == 0) {
    job.listener = listen_on("", PortRange::parse(flag_in(spec, "port_range")));
    const int port = own_end_of(job.listener.number()).port;
    job.record.mutable_spec()->set_lobby_port(port);
    job.record.set_lobby(Address{"127.0.0.1", port}.text());
  }
  const std::lock_guard lock(mutex_);
  if (is_winding_down_) throw Failure("its daemon is shutting down");
  job.record.set_order(++last_order_);
  if (jobs_.contains(spec.id()) && jobs_[spec.id()].record.has_left()) jobs_.erase(spec.id());
  const auto [place, is_new] = jobs_.emplace(spec.id(), std::move(job));
  if (!is_new) throw Failure("it has a job {} already", spec.id());
  return shown(place->second);
}

Record NodeJobs::commit(const std::string& id, Index order) {
  const std::lock_guard lock(mutex_);
  Job& job = job_called(id);
  if (job.record.state() != Record::PREPARED) return shown(job);
  Record queued = job.record;
  queued.set_order(order);
  queued.set_state(Record::QUEUED);
  write_record(folder_ / id / "job", queued);
  job.record = queued;
  last_order_ = std::max(last_order_, order);
  return shown(job);
}

Record NodeJobs::stop(const std::string& id, ExitStatus cause, bool has_ended) {
  const std::lock_guard lock(mutex_);
  Job& job = job_called(id);
  if (job.roles) {
    has_ended ? job.roles->wind_up(cause) : job.roles->request_stop();
  } else if (job.record.state() != Record::ENDED) {
    end(job, has_ended ? Roles::End{cause, false} : own_end(job.record, ExitStatus::stopped));
  }
  return shown(job);
}

Record NodeJobs::invite(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const Job& job = job_called(id);
  Record record = shown(job);
  *record.mutable_spec() = job.record.spec();
  record.mutable_spec()->set_doors(read_text_if_readable(doors_of(id)).value_or(""));
  return record;
}

void NodeJobs::amend(const wire::JobSpec& spec) {
  const std::lock_guard lock(mutex_);
  Job& job = job_called(spec.id());
  auto& shares = *job.record.mutable_spec()->mutable_shares();
  while (shares.size() < spec.shares_size()) {
    const wire::Share& next = spec.shares(shares.size());
    *shares.Add() = next;
  }
  shares[spec.own_share()].set_addresses(own_share(spec).addresses());
  save(job);
}

void NodeJobs::leave(const std::string& id) {
  const std::lock_guard lock(mutex_);
  Job& job = job_called(id);
  if (job.roles) return job.roles->retire();
  if (job.record.state() != Record::ENDED) end(job, {ExitStatus::done, true});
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
  Job& job = job_called(id);
  if (job.record.state() == Record::RUNNING) end(job, {ExitStatus::failed, true}, kOrphaned);
}

void NodeJobs::rejoin(const wire::JobSpec& spec) {
  const std::lock_guard lock(mutex_);
  Job& job = job_called(spec.id());
  if (job.record.state() != Record::RUNNING) return;
  tell(job, fmt::format("warning: on {}: {}. Starting them again", host_name(), kOrphaned));
  *job.record.mutable_spec() = spec;
  job.record.set_state(Record::QUEUED);
  job.record.clear_gpus();
  try {
    if (spec.own_share() == 0) job.listener = listen_on("", {spec.lobby_port(), spec.lobby_port()});
  } catch (const BadInput&) {
    return;  // Worker 0 takes another port, and finds the others by their doors.
  }
}

void NodeJobs::kill(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const Job& job = job_called(id); job.roles) job.roles->kill();
}

Record NodeJobs::find(const std::string& id) {
  const std::lock_guard lock(mutex_);
  return shown(job_called(id));
}

void NodeJobs::forget(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (jobs_.contains(id) && jobs_[id].record.state() == Record::PREPARED) jobs_.erase(id);
}

std::vector<Record> NodeJobs::list() {
  const std::lock_guard lock(mutex_);
  std::vector<Record> records;
  for (const Job* job : in_order()) {
    if (job->record.state() != Record::PREPARED) records.push_back(shown(*job));
  }
  return records;
}

Index NodeJobs::count_free(const std::vector<NodeCard>& cards) {
  const std::lock_guard lock(mutex_);
  return std::ssize(free_among(cards));
}

bool NodeJobs::is_idle() {
  const std::lock_guard lock(mutex_);
  return ended_.empty() && std::all_of(jobs_.begin(), jobs_.end(), [](const auto& entry) {
           return entry.second.record.state() == Record::ENDED;
         });
}

std::vector<Record> NodeJobs::advance() {
  std::optional<std::vector<NodeCard>> cards;
  if (std::exchange(wants_cards_, false) &&
      (!since_survey_ || since_survey_->seconds() > kSurveySeconds)) {
    cards = survey_cards();
    since_survey_.emplace();
  }
  const std::lock_guard lock(mutex_);
  for (auto& [id, job] : jobs_) {
    if (!job.roles) continue;
    const auto warn = [this, &job = job](const std::string& line) {
      tell(job, "warning: " + line);
    };
    if (const std::optional<Roles::End> how = job.roles->poll(warn)) end(job, *how);
  }
  const Job* blocker = nullptr;
  for (Job* job : in_order()) {
    if (job->record.state() > Record::QUEUED || is_winding_down_) continue;
    if (blocker != nullptr) {
      job->record.set_progress("waits behind job " + blocker->record.spec().id());
    } else if (job->record.state() == Record::PREPARED || !try_to_start(*job, cards)) {
      blocker = job;
    }
  }
  prune();
  return std::exchange(ended_, {});
}

bool NodeJobs::wind_down() {
  const std::lock_guard lock(mutex_);
  bool any_runs = false;
  for (auto& [id, job] : jobs_) {
    if (job.roles && !is_winding_down_) job.roles->request_stop();
    any_runs = any_runs || job.roles;
  }
  is_winding_down_ = true;
  return any_runs;
}

NodeJobs::Job& NodeJobs::job_called(const std::string& id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) throw BadInput("there is no job {}", printable(id));
  return found->second;
}

// The map has them by id, which breaks ties alike on all hosts.
std::vector<NodeJobs::Job*> NodeJobs::in_order() {
  std::vector<Job*> all;
  all.reserve(jobs_.size());
  for (auto& [id, job] : jobs_) all.push_back(&job);
  std::stable_sort(all.begin(), all.end(), [](const Job* a, const Job* b) {
    return a->record.order() < b->record.order();
  });
  return all;
}

Record NodeJobs::shown(const Job& job) const {
  Record record = without_secrets(job.record);
  if (!job.roles) return record;
  const Path file = folder_ / record.spec().id() / "progress";
  record.set_progress(std::string(trim(read_text_if_readable(file).value_or(""))));
  struct stat status {};
  if (stat(file.c_str(), &status) == 0)
    record.set_progress_time(static_cast<double>(status.st_mtime));
  for (const Roles::Role& role : job.roles->all()) {
    if (!role.child) continue;
    Record::Role& entry = *record.add_roles();
    entry.set_is_ps(role.assignment.seat.is_ps);
    entry.set_index(role.assignment.seat.index);
    entry.set_pid(role.child->pid());
  }
  return record;
}

// A job that has just started is not yet seen on its cards.
std::vector<std::string> NodeJobs::free_among(const std::vector<NodeCard>& cards) const {
  std::vector<std::string> free;
  for (const NodeCard& card : cards) {
    if (!card.is_busy) free.push_back(card.uuid);
  }
  for (const auto& [id, job] : jobs_) {
    if (!job.roles) continue;
    for (const std::string& uuid : job.record.gpus()) std::erase(free, uuid);
  }
  return free;
}

bool NodeJobs::try_to_start(Job& job, const std::optional<std::vector<NodeCard>>& cards) {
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
    wants_cards_ = true;
    if (!cards) return false;
    const std::vector<std::string> free = free_among(*cards);
    job.record.set_progress(
        fmt::format("waits for {}, and {} free", count_of(share.gpus(), "GPU"),
                    free.empty() ? "none is" : fmt::format("only {}", free.size())));
    if (std::ssize(free) < share.gpus()) return false;
    for (int i = 0; i < share.gpus(); ++i) job.record.add_gpus(free[i]);
  }
  try {
    start(job);
  } catch (const Error& error) {
    end(job, own_end(job.record, ExitStatus::failed), error.what());
  }
  return true;
}

void NodeJobs::start(Job& job) {
  Record& record = job.record;
  const wire::JobSpec& spec = record.spec();
  std::vector<File> files;
  files.push_back(File::for_reading("/dev/null"));
  files.push_back(File::for_appending(output_of(spec.id())));
  files.push_back(File::for_appending(log_of(spec.id())));
  if (!spec.doors().empty()) write_atomically(doors_of(spec.id()), spec.doors());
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
  job.roles = std::make_unique<Roles>(
      program, std::move(files),
      assignments_in(record, folder_ / spec.id() / "progress", doors_of(spec.id())),
      std::move(job.listener), most_restarts_in(spec));
  log_info(fmt::format("job {} has started", spec.id()));
}

void NodeJobs::end(Job& job, Roles::End how, const std::string& error) {
  if (!error.empty()) tell(job, fmt::format("error: on {}: {}", host_name(), error));

  if (!job.roles) job.record.clear_progress();
  job = {shown(job)};
  job.record.set_state(Record::ENDED);
  job.record.set_exit_status(static_cast<int>(how.status));
  job.record.set_has_left(how.has_left && job.record.spec().shares_size() > 1);
  save(job);
  if (!how.has_left) ended_.push_back(job.record);
  log_info(fmt::format("job {} has ended with status {}", job.record.spec().id(),
                       job.record.exit_status()));
}

// A full disk must not end the daemon, and with it the jobs.
void NodeJobs::tell(const Job& job, const std::string& line) const try {
  File::for_appending(log_of(job.record.spec().id())).write(fmt::format("trainerd: {}\n", line));
} catch (const Failure& failure) {
  log_warning(failure.what());
}

void NodeJobs::save(const Job& job) const try {
  write_record(folder_ / job.record.spec().id() / "job", job.record);
} catch (const Failure& failure) {
  log_warning(failure.what());
}

void NodeJobs::prune() {
  std::vector<Job*> ended = in_order();
  std::erase_if(ended, [](const Job* job) { return job->record.state() != Record::ENDED; });
  if (ended.size() <= kMostEnded) return;
  const std::string id = ended.front()->record.spec().id();
  std::error_code ignored;
  std::filesystem::remove_all(folder_ / id, ignored);
  jobs_.erase(id);
}

}  // namespace trainerd
