#include "daemon/config/remote_job.h"

#include <array>

#include "base/host.h"
#include "base/text.h"
#include "comm/rpc/address.h"
#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/model_spec.h"

namespace trainerd::config {
namespace {

constexpr std::array kDataPathFlags{"data_dir", "train_data", "validation_data", "image_root",
                                    "class_names"};

std::vector<std::pair<std::string, Path>> data_paths_in(const Settings& given) {
  std::vector<std::pair<std::string, Path>> paths;
  for (const char* flag : kDataPathFlags) {
    if (given.has(flag)) paths.emplace_back(flag, given.text(flag));
  }
  return paths;
}

NamedValues variables_in(const Settings& given) {
  NamedValues variables;
  for (const std::string& entry : given.list("env")) {
    if (const std::size_t equals = entry.find('='); equals != std::string::npos) {
      variables[entry.substr(0, equals)] = entry.substr(equals + 1);
      continue;
    }
    for (const std::string& name : split(entry, ',')) {
      const std::optional<std::string> value = environment(name.c_str());
      if (!value) throw BadInput("--env names ${}, which is not set", printable(name));
      variables[name] = *value;
    }
  }
  for (const auto& [name, value] : variables) {
    if (!is_identifier(name))
      throw BadInput("--env takes names of variables, not '{}'", printable(name));
    if (name == "TRAINERD_TOKEN")
      throw BadInput("trainerd passes on the token itself. Leave it out of --env");
  }
  return variables;
}

}  // namespace

JobFlags JobFlags::from(const Settings& given) {
  const auto count = [&](const char* flag) { return static_cast<int>(given.integer(flag)); };
  return {
      .model = given.text("model"),
      .data_paths = data_paths_in(given),
      .names_data = config::names_data(given),
      .train_dir = given.text("train_dir"),
      .init_weights = initial_weights_in(given),
      .device = device_in(given),
      .names_device = given.has("device"),
      .gpus = given.has("num_gpus") ? std::optional(given.integer("num_gpus")) : std::nullopt,
      .local_workers = local_workers_in(given),
      .threads = count("num_intra_threads"),
      .ps_count = count("num_ps"),
      .interfaces = given.text("interface"),
      .port_range = given.text("port_range"),
      .max_restarts = given.integer("max_restarts"),
      .peer_timeout_seconds = given.has("peer_timeout_secs") ? given.real("peer_timeout_secs") : 0};
}

JobFlags JobFlags::from(const NamedValues& flags) {
  Settings known;
  for (const char* name :
       {"model", "train_dir", "device", "num_gpus", "local_workers", "num_intra_threads",
        "interface", "port_range", "max_restarts", "peer_timeout_secs"}) {
    if (flags.contains(name)) known.set(name, flags.at(name));
  }
  for (const char* name : kDataPathFlags) {
    if (flags.contains(name)) known.set(name, flags.at(name));
  }
  return from(known);
}

RemoteJob RemoteJob::from(const Settings& given) {
  PortRange::parse(given.text("port_range"));
  for (const char* flag : {"job_name", "task_index", "worker_hosts", "ps_hosts"}) {
    if (given.has(flag)) throw BadInput("trainerd places the roles here, so leave out --{}", flag);
  }
  if (trains_each_fold(given)) refuse_folds_in_one_job();
  // A train folder or initial weights may supply the other settings, so only the model is checked.
  if (given.has("model") && given.has("train_dir")) model_spec_in(given);
  if (!given.has("train_dir") && !given.has("init_weights") && !wants_default_backbone(given))
    RunConfig::resolve(given);
  return {JobFlags::from(given), given, forwarded_flags(given).as_pairs(), variables_in(given)};
}

Settings forwarded_flags(const Settings& given) {
  return given.only([](const Flag& flag) {
    return is_for_training(flag) &&
           (flag.scope != Flag::Scope::launch ||
            is_among(flag.name, {"num_gpus", "local_workers", "implied_flags"}));
  });
}

std::string model_in_hub_name(const std::string& weights) {
  constexpr std::string_view kTimm = "hf:timm/";
  if (weights == kDefaultBackbone) return kDefaultBackboneModel;
  if (!weights.starts_with(kTimm)) return "";
  const std::string name = split(split(weights.substr(kTimm.size()), '@')[0], '.')[0];
  // PyTorch's ResNet-50 is the zoo's resnet50_v1.5.
  return is_in_zoo(name + "_v1.5") ? name + "_v1.5" : is_in_zoo(name) ? name : "";
}

bool is_identifier(std::string_view name) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && std::ranges::all_of(name, fits);
}

}  // namespace trainerd::config
