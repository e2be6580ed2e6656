// This file finds jobs in the daemons' lists and in the client's own records, and formats them.

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/job_control.h"
#include "daemon/launch/role_supervisor.h"

namespace trainerd::cluster {
namespace {

using Record = wire::JobRecord;

constexpr std::size_t kMaxRemembered = 100;
constexpr auto kUnknown = Record::PREPARED;  // Daemons never list a job in this state.

class JobFinder {
 public:
  explicit JobFinder(ClusterClient& client) : client_(client) {}

  void add_jobs_of(const std::string& host) {
    const wire::NodeAnswer answer =
        NodeLink(client_, {host}).ask(node::make_call(wire::NodeCall::LIST));
    for (const Record& record : answer.jobs()) {
      const auto [place, is_new] = jobs_.try_emplace(record.spec().id(), Entry{record});
      if (record.spec().own_share() == 0 && !record.has_left()) place->second = {record, true};
    }
  }

  void add_submitted() {
    for (const Path& file : entries_of(submitted_folder())) {
      const std::optional<Record> record =
          AtomicFile::is_draft(file) ? std::nullopt : node::read_record(file);
      if (!record) continue;
      const bool is_final = record->state() == Record::ENDED;
      Entry& entry = jobs_.try_emplace(record->spec().id(), Entry{*record, is_final}).first->second;
      entry.needs_saving = !is_final;
    }
  }

  std::vector<Record> result(bool asks_hosts, const std::string& id_prefix) {
    std::vector<Record> records;
    for (auto& [id, entry] : jobs_) {
      const bool is_open =
          entry.record.state() != Record::ENDED || (entry.record.has_left() && !entry.is_current);
      if (asks_hosts && is_open && id.starts_with(id_prefix)) refresh(entry);
      if (entry.needs_saving && entry.record.state() == Record::ENDED &&
          (!entry.record.has_left() || entry.is_current)) {
        node::write_record(submitted_folder() / id, entry.record);
      }
      records.push_back(entry.record);
    }
    std::sort(records.begin(), records.end(), [](const Record& a, const Record& b) {
      return a.spec().submitted() < b.spec().submitted();
    });
    for (std::size_t i = 0; i + kMaxRemembered < records.size(); ++i) {
      std::error_code ignored;
      if (records[i].state() == Record::ENDED)
        std::filesystem::remove(submitted_folder() / records[i].spec().id(), ignored);
    }
    std::erase_if(records,
                  [&](const Record& job) { return !job.spec().id().starts_with(id_prefix); });
    return records;
  }

 private:
  struct Entry {
    Record record;
    bool is_current = false;    // The record is final, or has just come from the job's first host.
    bool needs_saving = false;  // The client's own copy does not show the job's end yet.
  };

  std::optional<Record> as_seen_by(const wire::JobSpec& spec, int share) {
    const NodeLink::Target target = target_of(spec, share);
    const auto [list, is_new] = lists_.try_emplace(target.name);
    try {
      if (is_new)
        list->second = NodeLink(client_, target).ask(node::make_call(wire::NodeCall::LIST));
    } catch (const Error& error) {
      log_warning(error.what());
    }
    for (const Record& record : list->second.jobs()) {
      if (record.spec().id() == spec.id()) return record;
    }
    return std::nullopt;
  }

  // The record of the first host that is still in the job counts as the job's.
  void ask_first_active_host(Entry& entry) {
    Record& record = entry.record;
    bool have_all_left = true;
    ExitStatus status = ExitStatus::done;
    for (int i = 0; i < record.spec().shares_size(); ++i) {
      const std::optional<Record> part = as_seen_by(record.spec(), i);
      have_all_left = have_all_left && part;
      if (!part) continue;
      if (!part->has_left() || part->spec().shares_size() >= record.spec().shares_size())
        record = *part;
      if (!part->has_left()) return;
      status = launch::worse(status, static_cast<ExitStatus>(part->exit_status()));
    }
    entry.is_current = have_all_left;
    record.set_state(have_all_left ? Record::ENDED : kUnknown);
    record.set_exit_status(
        static_cast<int>(status == ExitStatus::done ? ExitStatus::failed : status));
  }

  void refresh(Entry& entry) {
    constexpr double kFreshSeconds = 10;
    Record& record = entry.record;
    if (!entry.is_current) ask_first_active_host(entry);
    // The chief may be on another host. Until the first step, the job may also be queued there.
    for (int i = 0; i < record.spec().shares_size() && record.state() == Record::RUNNING &&
                    record.progress_time() < unix_seconds() - kFreshSeconds;
         ++i) {
      const std::optional<Record> part =
          i == record.spec().own_share() ? std::nullopt : as_seen_by(record.spec(), i);
      if (part && part->progress_time() > record.progress_time()) {
        record.set_progress(part->progress());
        record.set_progress_time(part->progress_time());
        record.set_model(part->model());
        if (part->has_top1()) record.set_top1(part->top1());
      }
      if (!part || part->state() != Record::QUEUED || !part->spec().doors().empty()) continue;
      record.set_state(Record::QUEUED);
      record.set_progress(
          fmt::format("on {} {}", record.spec().shares(i).name(), part->progress()));
    }
  }

  ClusterClient& client_;
  std::map<std::string, Entry> jobs_;
  std::map<std::string, wire::NodeAnswer> lists_;
};

std::string hosts_of(const Record& job) {
  std::vector<std::string> names;
  for (const wire::Share& share : job.spec().shares()) {
    names.push_back(share.workers() == 1 ? share.name()
                                         : fmt::format("{}:{}", share.name(), share.workers()));
  }
  return join(names, ",");
}

std::string model_of(const Record& job) {
  const std::string given = node::flags_of(job.spec()).model;
  return given.empty() ? job.model() : given;
}

std::string clock_text(double unix_time) {
  const auto seconds = static_cast<std::time_t>(unix_time);
  std::tm local{};
  return fmt::format("{:%F %R}", *localtime_r(&seconds, &local));
}

}  // namespace

std::vector<Record> known_jobs(ClusterClient& client, bool asks_hosts,
                               const std::string& id_prefix) {
  JobFinder finder(client);
  const std::vector<config::HostEntry>& hosts = client.config.hosts;
  for (const config::HostEntry& host : hosts) finder.add_jobs_of(host.name);
  if (hosts.empty() && !entries_of(node::node_folder() / "jobs").empty())
    finder.add_jobs_of(host_name());
  if (hosts.empty()) finder.add_submitted();
  return finder.result(asks_hosts, id_prefix);
}

std::string state_of(const Record& job) {
  if (job.state() == kUnknown) return "unknown";
  if (job.state() != Record::ENDED) return job.state() == Record::RUNNING ? "running" : "queued";
  const auto status = static_cast<ExitStatus>(job.exit_status());
  return status == ExitStatus::done ? "done" : status == ExitStatus::stopped ? "stopped" : "failed";
}

std::string status_table(const std::vector<Record>& jobs) {
  // Scripts count these columns, so a new one goes at the end.
  using Row = std::array<std::string, 8>;
  std::vector<Row> rows{
      {"JOB", "STATE", "SUBMITTED", "MODEL", "HOSTS", "PROGRESS", "TOP-1", "TRAIN_DIR"}};
  for (const Record& job : jobs) {
    const std::string& progress = job.progress();
    rows.push_back({job.spec().id(), state_of(job), clock_text(job.spec().submitted()),
                    model_of(job), hosts_of(job),
                    std::string(trim(progress.substr(progress.find(']') + 1))),
                    job.has_top1() ? fmt::format("{:.2f}%", 100 * job.top1()) : "",
                    node::flags_of(job.spec()).train_dir});
  }
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fmt::format("{:<{}}", printable(row[i]), widths[i] + 2);
    table.append(trim(line)).push_back('\n');
  }
  return table;
}

std::string status_json(const std::vector<Record>& jobs) {
  using Json = nlohmann::ordered_json;
  const auto text_or_null = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  Json list = Json::array();
  for (const Record& job : jobs) {
    Json hosts = Json::array();
    for (const wire::Share& share : job.spec().shares()) {
      hosts.push_back({{"host", share.name()},
                       {"workers", share.workers()},
                       {"ps", share.ps()},
                       {"gpus", share.gpus()}});
    }
    Json flags = Json::object();
    for (const wire::Pair& flag : job.spec().flags()) flags[flag.name()] = flag.value();
    list.push_back(
        {{"id", job.spec().id()},
         {"state", state_of(job)},
         {"exit_status", job.state() == Record::ENDED ? Json(job.exit_status()) : Json()},
         {"submitted", job.spec().submitted()},
         {"progress", job.progress()},
         {"hosts", hosts},
         {"flags", flags},
         {"model", text_or_null(model_of(job))},
         {"train_dir", text_or_null(node::flags_of(job.spec()).train_dir)},
         {"top1", job.has_top1() ? Json(job.top1()) : Json()}});
  }
  return list.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace trainerd::cluster
