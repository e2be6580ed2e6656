#include "daemon/launch/named_cluster.h"

#include <set>

#include "base/checksum.h"
#include "base/host.h"
#include "base/json.h"
#include "base/nfs.h"
#include "base/text.h"
#include "daemon/config/resume.h"
#include "daemon/report/sink.h"
#include "daemon/store/train_folder.h"

namespace trainerd::launch {
namespace {

std::vector<std::string> addresses_of(const NamedCluster& cluster) {
  std::vector<std::string> addresses;
  for (const auto* tasks : {&cluster.workers, &cluster.ps})
    std::ranges::transform(*tasks, std::back_inserter(addresses), &Address::text);
  return addresses;
}

NamedCluster checked(NamedCluster cluster, const char* source) {
  if (cluster.workers.empty()) throw BadInput("{} must list the workers' addresses", source);
  std::set<std::string> seen;
  for (const std::string& address : addresses_of(cluster)) {
    if (!seen.insert(address).second)
      throw BadInput("two tasks have the address {}. Give each a port of its own", address);
  }
  const Index count = std::ssize(cluster.role == "ps" ? cluster.ps : cluster.workers);
  if (is_among(cluster.role, {"ps", "worker"}) && (cluster.index < 0 || cluster.index >= count)) {
    throw BadInput("this is {} {}, but the cluster lists {} of them, counted from 0", cluster.role,
                   cluster.index, count);
  }
  return cluster;
}

std::optional<NamedCluster> cluster_in_tf_config() {
  const std::string text(trim(environment("TF_CONFIG").value_or("")));
  if (text.empty() || text == "{}") return std::nullopt;
  auto task = parse_json_object(text, "task");
  const auto* type = std::get_if<std::string>(&task["type"]);
  const auto* index = std::get_if<Index>(&task["index"]);
  if (type == nullptr || index == nullptr || *index > std::numeric_limits<int>::max() / 2 ||
      !is_among(*type, {"chief", "master", "worker", "ps", "evaluator"})) {
    throw BadInput(R"($TF_CONFIG must be JSON with a task like {{"type": "worker", "index": 0}})");
  }
  // The sparse form maps indices to addresses. Kubeflow 1.7 dropped its key, "sparseCluster".
  std::string compact = text;
  std::erase_if(compact, [](unsigned char c) { return std::isspace(c) != 0; });
  if (compact.find(R"("sparseCluster")") != compact.npos ||
      compact.find(R"("worker":{)") != compact.npos) {
    throw BadInput("$TF_CONFIG lists only some workers. Turn off enableDynamicWorker");
  }
  const auto listed = [&](const char* key) { return join(json_strings_in(text, key), ",") + ","; };
  // TensorFlow's chief trains too, so it becomes worker 0.
  const std::string chiefs = listed("chief") + listed("master");
  const auto before = static_cast<int>(*type == "worker" ? parse_addresses(chiefs).size() : 0);
  return checked(
      {is_among(*type, {"chief", "master"}) ? "worker" : *type, static_cast<int>(*index) + before,
       parse_addresses(chiefs + listed("worker")), parse_addresses(listed("ps"))},
      "$TF_CONFIG");
}

std::vector<std::string> host_lists(const NamedCluster& cluster) {
  return {"--worker_hosts " + text_of(cluster.workers), "--ps_hosts " + text_of(cluster.ps)};
}

}  // namespace

std::optional<NamedCluster> NamedCluster::find(const config::LaunchConfig& config,
                                               std::string_view launcher) {
  if (!config.job_name.empty()) {
    return checked({config.job_name, config.task_index, parse_addresses(config.worker_hosts),
                    parse_addresses(config.ps_hosts)},
                   "--worker_hosts");
  }
  if (!config.worker_hosts.empty() || !config.ps_hosts.empty() || config.task_index != 0)
    throw BadInput("--worker_hosts, --ps_hosts and --task_index need --job_name");
  return launcher == "mpirun" ? std::nullopt : cluster_in_tf_config();
}

TaskIdentity NamedCluster::identity(int local_workers) const {
  const bool is_ps = role == "ps";
  const Address& own = (is_ps ? ps : workers)[index];
  const auto workers_on_host = [&](Index entries) {
    return local_workers * static_cast<int>(std::ranges::count(std::span(workers).first(entries),
                                                               own.host, &Address::host));
  };
  return {.job = short_digest(join(host_lists(*this), "\n")),
          .is_ps = is_ps,
          .index = is_ps ? index : index * local_workers,
          .workers = static_cast<int>(workers.size()) * local_workers,
          .ps_count = static_cast<int>(ps.size()),
          .rendezvous = {workers[0]},
          .is_by_hand = true,
          .address = own,
          .local_index = is_ps ? 0 : workers_on_host(index),
          .local_workers = workers_on_host(std::ssize(workers))};
}

void NamedCluster::add_peers_to(GroupOptions& options) const {
  const TaskIdentity& own = options.identity;
  options.required_settings = host_lists(*this);
  options.peer_addresses = addresses_of(*this);
  std::erase(options.peer_addresses, text_of(own.rendezvous));
  if (own.may_serve && own.address) std::erase(options.peer_addresses, own.address->text());
}

bool has_finished(const config::LaunchConfig& config) try {
  if (!config.train_dir) return false;
  const store::TrainFolder folder(*config.train_dir);
  if (!exists_now(folder.weights())) return false;
  const std::optional<store::SavedRun> run = folder.find_run();
  return run && report::metrics_say_done(folder.metrics(), run->record.position.step) &&
         config.asks_for_same_run(config::saved_settings(run->record.settings));
} catch (const Error&) {
  return false;
}

}  // namespace trainerd::launch
