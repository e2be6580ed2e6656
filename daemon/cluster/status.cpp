#include "daemon/cluster/status.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/hosts.h"
#include "daemon/cluster/submit.h"
#include "daemon/launch/roles.h"

namespace trainerd {
namespace {

using Record = wire::JobRecord;

constexpr std::size_t kMostRemembered = 100;
constexpr auto kUnknown = Record::PREPARED;  // No daemon lists such a job.

class Survey {
 public:
  explicit Survey(Client& client) : client_(client) {}

  void list(const std::string& host) {
    const wire::NodeAnswer answer = NodeLink(client_, {host}).ask(wire::NodeCall::LIST);
    for (const Record& record : answer.jobs()) {
      const auto [place, is_new] = jobs_.try_emplace(record.spec().id(), Entry{record});
      if (record.spec().own_share() == 0 && !record.has_left()) place->second = {record, true};
    }
  }

  void recall() {
    for (const Path& file : entries_of(submitted_folder())) {
      const std::optional<Record> record =
          AtomicFile::is_draft(file) ? std::nullopt : read_record(file);
      if (!record) continue;
      const bool is_final = record->state() == Record::ENDED;
      Entry& entry = jobs_.try_emplace(record->spec().id(), Entry{*record, is_final}).first->second;
      entry.is_to_settle = !is_final;
    }
  }

  std::vector<Record> result(bool asks_hosts, const std::string& id_start) {
    std::vector<Record> records;
    for (auto& [id, entry] : jobs_) {
      const bool is_open =
          entry.record.state() != Record::ENDED || (entry.record.has_left() && !entry.is_current);
      if (asks_hosts && is_open && id.starts_with(id_start)) refresh(entry);
      if (entry.is_to_settle && entry.record.state() == Record::ENDED &&
          (!entry.record.has_left() || entry.is_current)) {
        write_record(submitted_folder() / id, entry.record);
      }
      records.push_back(entry.record);
    }
    std::sort(records.begin(), records.end(), [](const Record& a, const Record& b) {
      return a.spec().submitted() < b.spec().submitted();
    });
    for (std::size_t i = 0; i + kMostRemembered < records.size(); ++i) {
      std::error_code ignored;
      if (records[i].state() == Record::ENDED)
        std::filesystem::remove(submitted_folder() / records[i].spec().id(), ignored);
    }
    return records;
  }

 private:
  struct Entry {
    Record record;
    bool is_current = false;
    bool is_to_settle = false;
  };

  std::optional<Record> as_seen_by(const wire::JobSpec& spec, int share) {
    const NodeLink::Target target = target_of(spec, share);
    const auto [list, is_new] = lists_.try_emplace(target.name);
    try {
      if (is_new) list->second = NodeLink(client_, target).ask(wire::NodeCall::LIST);
    } catch (const Error& error) {
      log_warning(error.what());
    }
    for (const Record& record : list->second.jobs()) {
      if (record.spec().id() == spec.id()) return record;
    }
    return std::nullopt;
  }

  // The first host that is still in the job speaks for it.
  void find_speaker(Entry& entry) {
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
      status = worse(status, static_cast<ExitStatus>(part->exit_status()));
    }
    entry.is_current = have_all_left;
    record.set_state(have_all_left ? Record::ENDED : kUnknown);
    record.set_exit_status(
        static_cast<int>(status == ExitStatus::done ? ExitStatus::failed : status));
  }

  void refresh(Entry& entry) {
    constexpr double kFreshSeconds = 10;
    Record& record = entry.record;
    if (!entry.is_current) find_speaker(entry);
    // The chief may be on another host. Until the first step, the job may also be queued there.
    for (int i = 0; i < record.spec().shares_size() && record.state() == Record::RUNNING &&
                    record.progress_time() < unix_seconds() - kFreshSeconds;
         ++i) {
      const std::optional<Record> part =
          i == record.spec().own_share() ? std::nullopt : as_seen_by(record.spec(), i);
      if (part && part->progress_time() > record.progress_time()) {
        record.set_progress(part->progress());
        record.set_progress_time(part->progress_time());
      }
      if (!part || part->state() != Record::QUEUED || !part->spec().doors().empty()) continue;
      record.set_state(Record::QUEUED);
      record.set_progress(
          fmt::format("on {} {}", record.spec().shares(i).name(), part->progress()));
    }
  }

  Client& client_;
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

std::string clock_text(double unix_time) {
  const auto seconds = static_cast<std::time_t>(unix_time);
  std::tm local{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M", localtime_r(&seconds, &local));
  return text.data();
}

}  // namespace

std::vector<Record> known_jobs(Client& client, bool asks_hosts, const std::string& id_start) {
  Survey survey(client);
  const std::vector<HostEntry> hosts = hosts_in(client.given);
  for (const HostEntry& host : hosts) survey.list(host.name);
  if (hosts.empty() && !entries_of(node_folder() / "jobs").empty()) survey.list(host_name());
  if (hosts.empty()) survey.recall();
  return survey.result(asks_hosts, id_start);
}

std::string state_of(const Record& job) {
  if (job.state() == kUnknown) return "unknown";
  if (job.state() != Record::ENDED) return job.state() == Record::RUNNING ? "running" : "queued";
  const auto status = static_cast<ExitStatus>(job.exit_status());
  return status == ExitStatus::done ? "done" : status == ExitStatus::stopped ? "stopped" : "failed";
}

std::string status_table(const std::vector<Record>& jobs) {
  using Row = std::array<std::string, 6>;
  std::vector<Row> rows{{"JOB", "STATE", "SUBMITTED", "MODEL", "HOSTS", "PROGRESS"}};
  for (const Record& job : jobs) {
    const std::string& progress = job.progress();
    rows.push_back({job.spec().id(), state_of(job), clock_text(job.spec().submitted()),
                    flag_in(job.spec(), "model"), hosts_of(job),
                    std::string(trim(progress.substr(progress.find(']') + 1)))});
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
         {"flags", flags}});
  }
  return list.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace trainerd
