#include "daemon/config/cluster_config.h"

#include <unistd.h>

#include "base/text.h"

namespace trainerd::config {
namespace {

std::string job_name_in(const Settings& given) {
  if (given.has("name")) return given.text("name");
  const std::string model =
      given.has("model") ? given.text("model") : model_in_hub_name(given.text("init_weights"));
  return "trainerd-" + (model.empty() ? "job" : model);
}

void check_kubernetes_name(const std::string& name, const char* flag, std::size_t max_length) {
  if (name.size() <= max_length && std::islower(name[0]) != 0 && name.back() != '-' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == name.npos)
    return;
  throw BadInput("--{} takes up to {} lower-case letters, digits and dashes, not '{}'", flag,
                 max_length, printable(name));
}

}  // namespace

ClusterConfig ClusterConfig::from(const Settings& given) {
  return {hosts_in(given), given.text("ssh_command"),
          static_cast<int>(given.integer("daemon_port")),
          PortRange::parse(given.text("port_range"))};
}

SubmitConfig SubmitConfig::from(const CommandLine& line) {
  return {RemoteJob::from(line.given), ClusterConfig::from(line.given)};
}

JobCommandConfig JobCommandConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  return {ClusterConfig::from(s), join(line.operands, ""), s.boolean("json"),
          s.boolean("follow"),    s.boolean("force"),      hosts_in(s, "add"),
          hosts_in(s, "remove")};
}

ServeConfig ServeConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  return {s.text(s.has("daemon_port") ? "daemon_port" : "port_range"), s.boolean("on_demand")};
}

SlurmConfig SlurmConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  Settings task = forwarded_flags(s);
  for (const char* flag : {"num_gpus", "local_workers"}) task.set(flag, "");
  if (s.integer("num_ps") > 0) task.set("num_ps", s.text("num_ps"));
  return {RemoteJob::from(s), job_name_in(s),      s.integer("nodes"),
          s.text("time"),     s.text("partition"), s.text("account"),
          s.list("sbatch"),   s.text("preamble"),  task.as_words()};
}

KubernetesConfig KubernetesConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  const RemoteJob job = RemoteJob::from(s);
  if (!s.has("image"))
    throw BadInput("`trainerd k8s` needs --image, a container image with trainerd in its PATH");
  if (s.has("namespace")) check_kubernetes_name(s.text("namespace"), "namespace", 63);
  std::string name = job_name_in(s);
  if (!s.has("name"))
    std::ranges::replace_if(
        name, [](char c) { return c == '_' || c == '.'; }, '-');
  check_kubernetes_name(name, "name", 48);  // A pod's host name adds a role and an index.
  return {job,
          name,
          s.integer("workers"),
          s.text("image"),
          s.text("kind") == "tfjob",
          s.text("namespace"),
          s.text("volume_claim"),
          s.integer("volume_size_gb"),
          s.text("mount_path"),
          s.has("run_as_user") ? s.integer("run_as_user")
          : geteuid() != 0     ? Index{geteuid()}
                               : 1000,
          s.has("run_as_user")};
}

}  // namespace trainerd::config
