#include <yaml-cpp/emitter.h>

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/commands.h"
#include "daemon/cluster/forwarding.h"
#include "daemon/cluster/needs.h"
#include "daemon/job/replicas.h"

namespace trainerd {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kPort = 2222;
constexpr Index kSharedMemoryMib = 1024;  // For NCCL. It counts against the pod's memory.
constexpr Index kRestarts = 6;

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

// Kubernetes would expand $(NAME).
std::string as_text(std::string_view word) {
  std::string escaped;
  for (const char c : word) escaped.append(c == '$' ? 2 : 1, c);
  return escaped;
}

std::string checked_name(const std::string& name, const char* flag, std::size_t longest) {
  const bool fits = !name.empty() && name.size() <= longest && std::islower(name[0]) != 0 &&
                    name.back() != '-' &&
                    name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == name.npos;
  if (fits) return name;
  throw BadInput("--{} takes up to {} lower-case letters, digits and dashes, not '{}'", flag,
                 longest, printable(name));
}

class Manifests {
 public:
  explicit Manifests(const Settings& given)
      : given_(given),
        is_tfjob_(given.text("kind") == "tfjob"),
        workers_(given.integer("workers")),
        ps_(given.integer("num_ps")),
        gpus_(given.text("device") == "cpu" ? 0
              : given.has("num_gpus")       ? given.integer("num_gpus")
                                            : 1),
        local_workers_(std::max(local_workers_in(given), 1)),
        needs_(RoleNeeds::of(given, workers_ * local_workers_, gpus_ > 0)) {
    constexpr std::size_t kLongestName = 48;  // A pod's host name adds a role and an index.
    std::string by_model = "trainerd-" + given.text("model");
    std::replace_if(
        by_model.begin(), by_model.end(), [](char c) { return c == '_' || c == '.'; }, '-');
    name_ = checked_name(given.has("name") ? given.text("name") : by_model, "name", kLongestName);
    find_mount();
  }

  std::vector<Json> all() const {
    std::vector<Json> documents;
    if (!mount_.empty() && !given_.has("volume_claim")) documents.push_back(claim());
    if (is_tfjob_) {
      documents.push_back(tfjob());
      return documents;
    }
    documents.push_back(service());
    if (ps_ > 0) documents.push_back(job("ps", ps_));
    documents.push_back(job("worker", workers_));
    return documents;
  }

  std::string secret() const { return name_ + "-token"; }

 private:
  // By default the volume is the top folder of the job's paths.
  void find_mount() {
    mount_ = given_.text("mount_path");
    for (const char* flag : {"train_dir", "data_dir", "init_weights"}) {
      const Path path = given_.text(flag);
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
    if (mount_.empty() || mounters() == 1) return;
    log_warning(fmt::format("{} pods mount the claim {}, so it must be ReadWriteMany, as NFS is",
                            mounters(), claim_name()));
  }

  // A ps that is started again sees in the train folder that the job has finished.
  Index mounters() const { return workers_ + (given_.has("train_dir") ? ps_ : 0); }
  std::string claim_name() const {
    return given_.has("volume_claim") ? given_.text("volume_claim") : name_;
  }
  Json labels() const {
    return {{"app.kubernetes.io/name", "trainerd"}, {"app.kubernetes.io/instance", name_}};
  }

  Json document(const char* version, const char* kind, const std::string& name, Json spec) const {
    Json metadata{{"name", name}, {"labels", labels()}};
    if (given_.has("namespace")) metadata["namespace"] = given_.text("namespace");
    return {
        {"apiVersion", version}, {"kind", kind}, {"metadata", metadata}, {"spec", std::move(spec)}};
  }

  Json claim() const {
    Json spec{{"accessModes", Json::array({mounters() > 1 ? "ReadWriteMany" : "ReadWriteOnce"})}};
    spec["resources"]["requests"]["storage"] = given_.text("volume_size_gb") + "Gi";
    return document("v1", "PersistentVolumeClaim", name_, spec);
  }

  Json service() const {
    return document("v1", "Service", name_,
                    {{"clusterIP", "None"},
                     {"publishNotReadyAddresses", true},
                     {"selector", labels()},
                     {"ports", Json::array({{{"name", "trainerd"}, {"port", kPort}}})}});
  }

  // When one pod fails, all do, and all are replaced. Bad input is final.
  Json job(const std::string& role, Index count) const {
    Json rule{{"action", "FailJob"},
              {"onExitCodes", {{"operator", "In"}, {"values", Json::array({2})}}}};
    Json pods = pod(role);
    pods["spec"]["restartPolicy"] = "Never";
    pods["spec"]["subdomain"] = name_;
    return document("batch/v1", "Job", fmt::format("{}-{}", name_, role),
                    {{"completionMode", "Indexed"},
                     {"completions", count},
                     {"parallelism", count},
                     {"backoffLimit", kRestarts * count},
                     {"podFailurePolicy", {{"rules", Json::array({rule})}}},
                     {"template", pods}});
  }

  Json tfjob() const {
    Json spec{{"runPolicy", {{"backoffLimit", kRestarts * (workers_ + ps_)}}}};
    const auto replicas = [&](const char* role, Index count) {
      return Json{{"replicas", count}, {"restartPolicy", "OnFailure"}, {"template", pod(role)}};
    };
    if (ps_ > 0) spec["tfReplicaSpecs"]["PS"] = replicas("ps", ps_);
    spec["tfReplicaSpecs"]["Worker"] = replicas("worker", workers_);
    return document("kubeflow.org/v1", "TFJob", name_, spec);
  }

  Json pod(const std::string& role) const {
    Json container{{"name", is_tfjob_ ? "tensorflow" : "trainerd"},
                   {"image", given_.text("image")},
                   {"command", Json::array({"trainerd"})},
                   {"args", arguments(role)},
                   {"env", variables()},
                   {"ports", Json::array({{{"name", is_tfjob_ ? "tfjob-port" : "trainerd"},
                                           {"containerPort", kPort}}})},
                   {"resources", resources(role == "ps")}};
    Json spec{{"terminationGracePeriodSeconds", 120}};
    const auto mount = [&](const char* name, const Path& path, const char* kind,
                           const Json& source) {
      container["volumeMounts"].push_back({{"name", name}, {"mountPath", path.string()}});
      spec["volumes"].push_back({{"name", name}, {kind, source}});
    };
    if (role == "worker") {
      mount("shared-memory", "/dev/shm", "emptyDir",
            {{"medium", "Memory"}, {"sizeLimit", fmt::format("{}Mi", kSharedMemoryMib)}});
    }
    if (!mount_.empty() && (role == "worker" || given_.has("train_dir"))) {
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
    for (const std::string& word : forwarded_flags(given_).as_words())
      words.push_back(as_text(word));
    if (gpus_ == 0 && !given_.has("device")) words.push_back("--device=cpu");
    if (is_tfjob_) return words;
    const auto hosts = [&](const char* of, Index count) {
      std::vector<std::string> names(count);
      for (Index i = 0; i < count; ++i)
        names[i] = fmt::format("{0}-{1}-{2}.{0}:{3}", name_, of, i, kPort);
      return fmt::format("--{}_hosts={}", of, join(names, ","));
    };
    words.insert(words.end(),
                 {Json("--job_name=" + role), Json("--task_index=$(JOB_COMPLETION_INDEX)"),
                  Json(hosts("worker", workers_))});
    if (ps_ > 0) words.push_back(hosts("ps", ps_));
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
    if (!is_tfjob_) list.push_back(index);
    for (const auto& [name, value] : named_variables(given_))
      list.push_back({{"name", name}, {"value", as_text(value)}});
    return list;
  }

  const Settings& given_;
  bool is_tfjob_;
  Index workers_;
  Index ps_;
  Index gpus_;
  Index local_workers_;
  RoleNeeds needs_;
  std::string name_;
  Path mount_;
};

}  // namespace

std::string kubernetes_manifests(const Settings& given) {
  check_job_flags(given);
  if (!given.has("image"))
    throw BadInput("`trainerd k8s` needs --image, one that has trainerd in its PATH");
  if (given.has("namespace")) checked_name(given.text("namespace"), "namespace", 63);
  const Manifests manifests(given);
  std::string text = fmt::format(
      "# First make the token:\n#   openssl rand -hex 32 | kubectl create secret generic {}{} "
      "--from-file=token=/dev/stdin\n",
      manifests.secret(), given.has("namespace") ? " -n " + given.text("namespace") : "");
  for (const Json& document : manifests.all()) {
    YAML::Emitter out;
    emit(out, document);
    text += fmt::format("---\n{}\n", out.c_str());
  }
  return text;
}

}  // namespace trainerd
