#include "daemon/cluster/forwarding.h"

#include <unistd.h>

#include "base/host.h"
#include "base/text.h"
#include "comm/rpc/address.h"
#include "daemon/job/design.h"
#include "daemon/job/job.h"
#include "daemon/job/recipe.h"

namespace trainerd {

void check_job_flags(const Settings& given) {
  for (const char* flag : {"job_name", "task_index", "worker_hosts", "ps_hosts"}) {
    if (given.has(flag)) throw BadInput("trainerd places the roles here, so leave out --{}", flag);
  }
  PortRange::parse(given.text("port_range"));
  // The train folder may have the rest.
  if (given.has("model") && given.has("train_dir")) design_in(given);
  if (given.has("train_dir") || given.has("init_weights")) return;
  Job::from(with_recipe(given).over(Settings::defaults()));
}

Settings forwarded_flags(const Settings& given) {
  return given.only([](const Flag& flag) {
    return is_for_training(flag) && (flag.scope != Flag::Scope::launch ||
                                     is_among(flag.name, {"num_gpus", "local_workers"}));
  });
}

std::map<std::string, std::string> named_variables(const Settings& given) {
  std::map<std::string, std::string> variables;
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
    const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (name.empty() || !std::all_of(name.begin(), name.end(), fits)) {
      throw BadInput("'{}' is no variable's name", printable(name));
    }
    if (name == "TRAINERD_TOKEN")
      throw BadInput("the token travels by itself. Leave it out of --env");
  }
  return variables;
}

std::map<std::string, std::string> forwarded_variables(const Settings& given) {
  std::map<std::string, std::string> variables = named_variables(given);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("NCCL_") && !text.starts_with("CUDA_HOME=")) continue;
    variables.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return variables;
}

}  // namespace trainerd
