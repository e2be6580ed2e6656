#include "daemon/launch/by_hand.h"

#include <set>

#include "base/checksum.h"
#include "base/host.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/folder/train_folder.h"
#include "daemon/job/resume.h"
#include "daemon/report/report.h"

namespace trainerd {
namespace {

NamedCluster checked(NamedCluster cluster, const char* where) {
  if (cluster.workers.empty()) throw BadInput("{} must list the workers' addresses", where);
  std::set<std::string> seen;
  for (const auto* list : {&cluster.workers, &cluster.ps}) {
    for (const Address& address : *list) {
      if (!seen.insert(address.text()).second) {
        throw BadInput("two tasks have the address {}. Give each a port of its own",
                       address.text());
      }
    }
  }
  const Index count = std::ssize(cluster.role == "ps" ? cluster.ps : cluster.workers);
  if (is_among(cluster.role, {"ps", "worker"}) && (cluster.index < 0 || cluster.index >= count)) {
    throw BadInput("this is {} {}, but the cluster lists {} of them, counted from 0", cluster.role,
                   cluster.index, count);
  }
  return cluster;
}

}  // namespace

std::optional<NamedCluster> NamedCluster::in_flags(const Settings& given) {
  if (!given.has("job_name")) {
    if (!given.has("worker_hosts") && !given.has("ps_hosts") && given.integer("task_index") == 0)
      return std::nullopt;
    throw BadInput("--worker_hosts, --ps_hosts and --task_index need --job_name");
  }
  return checked(
      {given.text("job_name"), static_cast<int>(given.integer("task_index")),
       parse_addresses(given.text("worker_hosts")), parse_addresses(given.text("ps_hosts"))},
      "--worker_hosts");
}

std::optional<NamedCluster> NamedCluster::in_tf_config() {
  const std::string text(trim(environment("TF_CONFIG").value_or("")));
  if (text.empty() || text == "{}") return std::nullopt;
  auto task = parse_json_object(text, "task");
  const auto* type = std::get_if<std::string>(&task["type"]);
  const auto* index = std::get_if<Index>(&task["index"]);
  if (type == nullptr || index == nullptr || *index > std::numeric_limits<int>::max() / 2 ||
      !is_among(*type, {"chief", "master", "worker", "ps", "evaluator"})) {
    throw BadInput(R"($TF_CONFIG must be JSON with a task like {{"type": "worker", "index": 0}})");
  }
  if (text.find("\"sparseCluster\"") != std::string::npos) {
    throw BadInput("$TF_CONFIG lists only some workers. Turn off enableDynamicWorker");
  }
  const auto listed = [&](const char* key) { return join(json_strings_in(text, key), ",") + ","; };
  // A chief trains too, and comes before the workers.
  const std::string chiefs = listed("chief") + listed("master");
  const auto before = static_cast<int>(*type == "worker" ? parse_addresses(chiefs).size() : 0);
  return checked(
      {is_among(*type, {"chief", "master"}) ? "worker" : *type, static_cast<int>(*index) + before,
       parse_addresses(chiefs + listed("worker")), parse_addresses(listed("ps"))},
      "$TF_CONFIG");
}

Seat NamedCluster::seat(int local_workers) const {
  const bool is_ps = role == "ps";
  const Address& own = (is_ps ? ps : workers)[index];
  const auto neighbours = [&](Index among) {
    return local_workers * static_cast<int>(std::ranges::count(std::span(workers).first(among),
                                                               own.host, &Address::host));
  };
  return {.job = short_digest(join(terms(), "\n")),
          .is_ps = is_ps,
          .index = is_ps ? index : index * local_workers,
          .workers = static_cast<int>(workers.size()) * local_workers,
          .ps_count = static_cast<int>(ps.size()),
          .lobby = {workers[0]},
          .is_by_hand = true,
          .address = own,
          .local_index = is_ps ? 0 : neighbours(index),
          .local_workers = neighbours(std::ssize(workers))};
}

std::vector<std::string> NamedCluster::doors(const Seat& own) const {
  std::vector<std::string> doors;
  for (const auto* list : {&workers, &ps}) {
    for (const Address& address : *list) doors.push_back(address.text());
  }
  std::erase(doors, text_of(own.lobby));
  if (own.may_serve && own.address) std::erase(doors, own.address->text());
  return doors;
}

std::vector<std::string> NamedCluster::terms() const {
  return {"--worker_hosts " + text_of(workers), "--ps_hosts " + text_of(ps)};
}

bool has_finished(const Settings& given) try {
  if (!given.has("train_dir") || given.boolean("eval")) return false;
  const TrainFolder folder(given.text("train_dir"));
  std::error_code ignored;
  if (!std::filesystem::exists(folder.weights(), ignored)) return false;
  const std::optional<SavedRun> run = folder.find_run();
  if (!run || !metrics_say_done(folder.metrics(), run->record.position.step)) return false;
  const Settings saved = Settings::decode(run->record.settings);
  const auto is_as_long = [&](const char* flag) {
    return !given.has(flag) || given.text(flag) == saved.text(flag);
  };
  return changes(given, saved).empty() &&
         std::ranges::all_of(std::array{"num_epochs", "num_batches", "early_stopping_patience",
                                        "stop_at_top_1_accuracy"},
                             is_as_long);
} catch (const Error&) {
  return false;
}

}  // namespace trainerd
