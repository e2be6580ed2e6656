// `trainerd k8s` writes the manifests for a job, as Indexed Jobs or as a Kubeflow TFJob.

#include <yaml-cpp/emitter.h>

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/schedulers.h"

namespace trainerd::cluster {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kPort = 2222;
constexpr Index kSharedMemoryMib = 1024;  // NCCL needs it, and it counts as pod memory.
constexpr Index kRestarts = 6;
// Kubeflow's operator restarts a pod only for a status of 128 or more.
constexpr int kRetryableStop = 128 + static_cast<int>(ExitStatus::stopped);

// All text is quoted, so that none is taken for a number or a boolean.
void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_string()) {
    const auto text = value.get<std::string>();
    if (as_utf8(text) != text)
      throw BadInput("a manifest takes only UTF-8, not '{}'", as_utf8(text));
    out << YAML::DoubleQuoted << text;
  } else if (value.is_boolean()) {
    out << value.get<bool>();
  } else if (value.is_number()) {
    out << value.get<Index>();
  } else {
    out << (value.is_array() ? YAML::BeginSeq : YAML::BeginMap);
    for (const auto& [key, member] : value.items()) {
      if (value.is_object()) out << key;
      emit(out, member);
    }
    out << (value.is_array() ? YAML::EndSeq : YAML::EndMap);
  }
}

// Doubling each dollar sign keeps Kubernetes from expanding $(NAME).
std::string escaped_word(std::string_view word) {
  std::string escaped;
  for (const char c : word) escaped.append(c == '$' ? 2 : 1, c);
  return escaped;
}

class Manifests {
 public:
  explicit Manifests(const config::KubernetesConfig& config)
      : config_(config),
        gpus_(job_.device == config::DeviceChoice::cpu ? 0 : job_.gpus.value_or(1)),
        local_workers_(std::max(job_.local_workers, 1)),
        needs_(RoleNeeds::of(job_.given, config.worker_pods * local_workers_, job_.ps_count,
                             gpus_ > 0 ? train::kGpuProfile : train::kCpuProfile)) {
    find_mount();
    needs_.warn_of_idle_workers(config.worker_pods * local_workers_);
    if (mount_.empty() || config.names_user) return;
    log_info(fmt::format("the pods run as user {}. If that user cannot use {}, give --run_as_user",
                         config.user, mount_.string()));
  }

  std::vector<Json> all() const {
    std::vector<Json> documents;
    if (!mount_.empty() && config_.volume_claim.empty()) documents.push_back(claim());
    if (config_.is_tfjob) {
      documents.push_back(tfjob());
      return documents;
    }
    documents.push_back(service());
    if (job_.ps_count > 0) documents.push_back(job("ps", job_.ps_count));
    documents.push_back(job("worker", config_.worker_pods));
    return documents;
  }

  std::string secret() const { return config_.name + "-token"; }

 private:
  // By default the volume is the top folder of the job's paths.
  void find_mount() {
    std::vector<std::pair<std::string, Path>> paths{{"train_dir", job_.train_dir}};
    paths.insert(paths.end(), job_.data_paths.begin(), job_.data_paths.end());
    if (!job_.init_weights.starts_with("hf:"))
      paths.emplace_back("init_weights", job_.init_weights);
    for (const auto& [flag, path] : paths) {
      if (path.relative_path().empty()) continue;
      if (mount_.empty()) mount_ = "/" / *path.relative_path().begin();
      if ((path / "").native().starts_with((mount_ / "").native())) continue;
      log_warning(fmt::format("--{} is outside the volume at {}, so it must be in the image", flag,
                              mount_.string()));
    }
    if (is_among(mount_.native(),
                 {"/", "/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/sys", "/usr", "/var"})) {
      throw BadInput("a volume at {} would hide the image's own. Give --mount_path",
                     mount_.string());
    }
    if (mount_.empty() || mounting_pods() == 1) return;
    log_warning(fmt::format("{} pods mount the claim {}, so it must be ReadWriteMany, as NFS is",
                            mounting_pods(), claim_name()));
  }

  // A restarted parameter server needs the train folder, to see whether the job has finished.
  Index mounting_pods() const {
    return config_.worker_pods + (!job_.train_dir.empty() ? job_.ps_count : 0);
  }
  std::string claim_name() const {
    return config_.volume_claim.empty() ? config_.name : config_.volume_claim;
  }
  Json labels() const {
    return {{"app.kubernetes.io/name", "trainerd"}, {"app.kubernetes.io/instance", config_.name}};
  }

  Json document(const char* version, const char* kind, const std::string& name, Json spec) const {
    Json metadata{{"name", name}, {"labels", labels()}};
    if (!config_.name_space.empty()) metadata["namespace"] = config_.name_space;
    return {
        {"apiVersion", version}, {"kind", kind}, {"metadata", metadata}, {"spec", std::move(spec)}};
  }

  Json claim() const {
    Json spec{
        {"accessModes", Json::array({mounting_pods() > 1 ? "ReadWriteMany" : "ReadWriteOnce"})}};
    spec["resources"]["requests"]["storage"] = fmt::format("{}Gi", config_.volume_gib);
    return document("v1", "PersistentVolumeClaim", config_.name, spec);
  }

  Json service() const {
    return document("v1", "Service", config_.name,
                    {{"clusterIP", "None"},
                     {"publishNotReadyAddresses", true},
                     {"selector", labels()},
                     {"ports", Json::array({{{"name", "trainerd"}, {"port", kPort}}})}});
  }

  // An eviction makes all pods save and exit, which is no failure. Bad input is not retried.
  Json job(const std::string& role, Index count) const {
    const auto on_exit = [](const char* action, ExitStatus status) {
      const Json values = Json::array({static_cast<int>(status)});
      return Json{{"action", action}, {"onExitCodes", {{"operator", "In"}, {"values", values}}}};
    };
    const Json evicted{{"type", "DisruptionTarget"}, {"status", "True"}};
    const Json rules = Json::array(
        {Json{{"action", "Ignore"}, {"onPodConditions", Json::array({evicted})}},
         on_exit("Ignore", ExitStatus::stopped), on_exit("FailJob", ExitStatus::bad_input)});
    Json pods = pod(role);
    pods["spec"]["restartPolicy"] = "Never";
    pods["spec"]["subdomain"] = config_.name;
    return document("batch/v1", "Job", fmt::format("{}-{}", config_.name, role),
                    {{"completionMode", "Indexed"},
                     {"completions", count},
                     {"parallelism", count},
                     {"backoffLimitPerIndex", kRestarts},
                     {"podFailurePolicy", {{"rules", rules}}},
                     {"template", pods}});
  }

  Json tfjob() const {
    Json spec{{"runPolicy", {{"backoffLimit", kRestarts * (config_.worker_pods + job_.ps_count)}}}};
    const auto replicas = [&](const char* role, Index count) {
      Json pods = pod(role);
      // Istio's sidecar would keep a pod running after trainerd has ended.
      pods["metadata"]["annotations"]["sidecar.istio.io/inject"] = "false";
      return Json{{"replicas", count}, {"restartPolicy", "ExitCode"}, {"template", pods}};
    };
    if (job_.ps_count > 0) spec["tfReplicaSpecs"]["PS"] = replicas("ps", job_.ps_count);
    spec["tfReplicaSpecs"]["Worker"] = replicas("worker", config_.worker_pods);
    return document("kubeflow.org/v1", "TFJob", config_.name, spec);
  }

  Json pod(const std::string& role) const {
    Json container{{"name", config_.is_tfjob ? "tensorflow" : "trainerd"},
                   {"image", config_.image},
                   {"command", Json::array({"trainerd"})},
                   {"args", arguments(role)},
                   {"env", variables()},
                   {"ports", Json::array({{{"name", config_.is_tfjob ? "tfjob-port" : "trainerd"},
                                           {"containerPort", kPort}}})},
                   {"resources", resources(role == "ps")}};
    // These settings are what the Pod Security Standard "restricted" requires.
    container["securityContext"] = {{"allowPrivilegeEscalation", false},
                                    {"capabilities", {{"drop", Json::array({"ALL"})}}}};
    Json spec{{"terminationGracePeriodSeconds", 120}};
    spec["securityContext"] = {{"runAsNonRoot", config_.user != 0},
                               {"runAsUser", config_.user},
                               {"seccompProfile", {{"type", "RuntimeDefault"}}}};
    // Kubernetes gives the volume's files to that group, which suits only a volume of the job's
    // own.
    if (config_.volume_claim.empty()) spec["securityContext"]["fsGroup"] = config_.user;
    const auto mount = [&](const char* name, const Path& path, const char* kind,
                           const Json& source) {
      container["volumeMounts"].push_back({{"name", name}, {"mountPath", path.string()}});
      spec["volumes"].push_back({{"name", name}, {kind, source}});
    };
    if (role == "worker") {
      mount("shared-memory", "/dev/shm", "emptyDir",
            {{"medium", "Memory"}, {"sizeLimit", fmt::format("{}Mi", kSharedMemoryMib)}});
    }
    if (!mount_.empty() && (role == "worker" || !job_.train_dir.empty())) {
      mount("data", mount_, "persistentVolumeClaim", {{"claimName", claim_name()}});
    }
    spec["containers"] = Json::array({container});
    return {{"metadata", {{"labels", labels()}}}, {"spec", spec}};
  }

  Json resources(bool is_ps) const {
    const Index mib = is_ps
                          ? needs_.ps_mib
                          : local_workers_ * needs_.worker_mib + (gpus_ > 0 ? kSharedMemoryMib : 0);
    Json amounts{{"cpu", std::to_string(is_ps ? 1 : local_workers_ * needs_.worker_cores)},
                 {"memory", fmt::format("{}Mi", mib)}};
    if (!is_ps && gpus_ > 0) amounts["nvidia.com/gpu"] = gpus_;
    return {{"requests", amounts}, {"limits", amounts}};
  }

  // A TFJob's operator tells each pod its place in TF_CONFIG.
  Json arguments(const std::string& role) const {
    Json words = Json::array();
    for (const std::string& word : config::forwarded_flags(job_.given).as_words())
      words.push_back(escaped_word(word));
    if (gpus_ == 0 && !job_.names_device) words.push_back("--device=cpu");
    if (config_.is_tfjob) return words;
    const auto hosts = [&](const char* of, Index count) {
      std::vector<std::string> names(count);
      for (Index i = 0; i < count; ++i)
        names[i] = fmt::format("{0}-{1}-{2}.{0}:{3}", config_.name, of, i, kPort);
      return fmt::format("--{}_hosts={}", of, join(names, ","));
    };
    words.insert(words.end(),
                 {Json("--job_name=" + role), Json("--task_index=$(JOB_COMPLETION_INDEX)"),
                  Json(hosts("worker", config_.worker_pods))});
    if (job_.ps_count > 0) words.push_back(hosts("ps", job_.ps_count));
    return words;
  }

  Json variables() const {
    Json list = Json::array();
    Json token{{"name", "TRAINERD_TOKEN"}};
    token["valueFrom"]["secretKeyRef"] = {{"name", secret()}, {"key", "token"}};
    list.push_back(token);
    Json index{{"name", "JOB_COMPLETION_INDEX"}};
    index["valueFrom"]["fieldRef"]["fieldPath"] =
        "metadata.annotations['batch.kubernetes.io/job-completion-index']";
    if (!config_.is_tfjob) list.push_back(index);
    config::NamedValues values = job_.variables;
    values.emplace("HOME", "/tmp");  // The image need not know the user.
    // A rescue checkpoint must outlive its pod.
    if (!job_.train_dir.empty()) values.emplace("XDG_STATE_HOME", mount_.string());
    if (config_.is_tfjob) values.emplace("TRAINERD_STOP_STATUS", std::to_string(kRetryableStop));
    for (const auto& [name, value] : values)
      list.push_back({{"name", name}, {"value", escaped_word(value)}});
    return list;
  }

  const config::KubernetesConfig& config_;
  const config::RemoteJob& job_ = config_.job;
  Index gpus_;
  Index local_workers_;
  RoleNeeds needs_;
  Path mount_ = config_.mount_path;
};

}  // namespace

std::string kubernetes_manifests(const config::KubernetesConfig& config) {
  const Manifests manifests(config);
  std::string text = fmt::format(
      "# First make the token:\n#   openssl rand -hex 32 | kubectl create secret generic {}{} "
      "--from-file=token=/dev/stdin\n",
      manifests.secret(), config.name_space.empty() ? "" : " -n " + config.name_space);
  for (const Json& document : manifests.all()) {
    YAML::Emitter out;
    emit(out, document);
    text += fmt::format("---\n{}\n", out.c_str());
  }
  return text;
}

}  // namespace trainerd::cluster
