#include <limits>

#include "base/child.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/commands.h"
#include "daemon/cluster/forwarding.h"
#include "daemon/cluster/needs.h"
#include "daemon/job/replicas.h"

namespace trainerd {
namespace {

// A signal reaches the shell only while it waits in `wait`, which then returns early.
constexpr const char* kWaiting = R"(step=$!

# USR1 announces the time limit, and TERM a scancel.
ending=
trap 'ending=${ending:-limit}; kill -USR1 "$step"' USR1
trap 'ending=cancelled' TERM
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
status=$?

# 75 says that it has saved a checkpoint, and 138 that it had not yet begun.
if [[ $ending == limit && ($status == 75 || $status == 138) ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
)";

// The smallest node's. 0 where sinfo does not tell.
struct NodeShape {
  Index cores = 0;
  Index gpus = 0;
};

// From a list like "gpu:a100:4(S:0-1),mps:400".
Index gpus_in(const std::string& resources) {
  Index gpus = 0;
  for (const std::string& resource : split(resources, ',')) {
    const std::string plain = resource.substr(0, resource.find('('));
    if (plain.starts_with("gpu:"))
      gpus += parse_number<Index>(plain.substr(plain.rfind(':') + 1)).value_or(0);
  }
  return gpus;
}

NodeShape shape_of(const std::string& partition) {
  std::optional<NodeShape> least;
  for (const std::string& line :
       split(output_of({"sinfo", "--noheader", "--exact", "--format=%P %c %G"}, 5).value_or(""),
             '\n')) {
    const std::vector<std::string> cells = split(line, ' ');
    if (cells.size() != 3) continue;
    const bool is_meant = partition.empty() ? cells[0].ends_with('*')
                                            : cells[0] == partition || cells[0] == partition + "*";
    if (!is_meant) continue;
    const NodeShape shape{parse_number<Index>(cells[1]).value_or(0), gpus_in(cells[2])};
    least = least
                ? NodeShape{std::min(least->cores, shape.cores), std::min(least->gpus, shape.gpus)}
                : shape;
  }
  return least.value_or(NodeShape());
}

// SLURM's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
Index seconds_in(const std::string& time) {
  const std::size_t dash = time.find('-');
  std::vector<std::string> parts = split(time.substr(dash + 1), ':');
  const bool has_days = dash != std::string::npos;
  if (!has_days && parts.size() < 3) parts.insert(parts.begin(), "0");
  const bool is_short = parts.size() <= 3;
  parts.resize(3, "0");
  parts.insert(parts.begin(), has_days ? time.substr(0, dash) : "0");
  Index seconds = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<std::uint32_t> number = parse_number<std::uint32_t>(parts[i]);
    if (!number || !is_short)
      throw BadInput("--time takes a limit like 90, 8:00:00 or 2-12, not '{}'", printable(time));
    seconds = seconds * (i == 1 ? 24 : 60) + *number;
  }
  return seconds;
}

std::string directive(std::string_view option, const std::string& value) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_.,:@+/=").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (value.empty()) return "";
  if (std::all_of(value.begin(), value.end(), is_plain))
    return fmt::format("#SBATCH --{}={}\n", option, value);
  if (printable(value) != value)
    throw BadInput("'{}' cannot stand in an #SBATCH line", printable(value));
  std::string quoted;
  for (const char c : value)
    quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return fmt::format("#SBATCH --{}=\"{}\"\n", option, quoted);
}

std::string resources_for(const Settings& given) {
  const NodeShape node = shape_of(given.text("partition"));
  const std::string device = given.text("device");
  const Index gpus = device == "cpu"         ? 0
                     : given.has("num_gpus") ? given.integer("num_gpus")
                                             : std::max<Index>(node.gpus, device == "gpu" ? 1 : 0);
  const Index nodes = given.integer("nodes");
  const Index workers =
      std::max<Index>(local_workers_in(given) > 0 ? local_workers_in(given) : gpus, 1);
  if (given.integer("num_ps") % nodes != 0)
    throw BadInput("--num_ps must be a multiple of --nodes");
  const Index ps = given.integer("num_ps") / nodes;
  const RoleNeeds needs = RoleNeeds::of(given, nodes * workers, gpus > 0);
  const Index cores = node.cores == 0 || given.has("num_intra_threads")
                          ? needs.worker_cores
                          : std::clamp<Index>(node.cores / (workers + ps), 1, needs.worker_cores);
  return fmt::format(
      "#SBATCH --nodes={}\n#SBATCH --ntasks-per-node={}\n#SBATCH --cpus-per-task={}\n#SBATCH "
      "--mem={}M\n{}",
      nodes, workers + ps, cores, workers * needs.worker_mib + ps * needs.ps_mib,
      gpus > 0 ? fmt::format("#SBATCH --gres=gpu:{}\n", gpus) : "");
}

}  // namespace

std::string slurm_script(const Settings& given) {
  check_job_flags(given);
  // SLURM may send the signal a minute early, and a checkpoint takes its time.
  const Index lead = std::clamp<Index>(seconds_in(given.text("time")) / 10, 20, 300);
  std::string script = "#!/bin/bash\n";
  script += directive("job-name",
                      given.has("name") ? given.text("name") : "trainerd-" + given.text("model"));
  script += resources_for(given);
  for (const char* flag : {"time", "partition", "account"})
    script += directive(flag, given.text(flag));
  script += fmt::format(
      "#SBATCH --signal=B:USR1@{}\n#SBATCH --requeue\n#SBATCH --open-mode=append\n", lead);
  for (const std::string& line : given.list("sbatch")) {
    if (!line.starts_with('-') && !line.starts_with("#SBATCH ")) {
      throw BadInput("--sbatch takes an option like --sbatch=--qos=long, not '{}'",
                     printable(line));
    }
    script += fmt::format("{}{}\n", line.starts_with('-') ? "#SBATCH " : "", line);
  }
  if (given.has("preamble")) script += fmt::format("\n{}\n", given.text("preamble"));
  if (!given.has("train_dir") && given.has("data_dir")) {
    log_warning("there is no --train_dir, so the job can neither save nor resume");
  }

  Settings flags = forwarded_flags(given).only(
      [](const Flag& flag) { return flag.scope != Flag::Scope::launch; });
  if (given.integer("num_ps") > 0) flags.set("num_ps", given.text("num_ps"));
  // The last ranks are the ps, so dealing ranks out in turn gives each node as many.
  script +=
      fmt::format("\nsrun --mpi=none --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"{} {}",
                  flags.has("num_ps") ? " --distribution=cyclic" : "", shell_quoted(own_program()));
  for (const std::string& word : flags.as_words()) script += " \\\n  " + shell_quoted(word);
  return script + " &\n" + kWaiting;
}

}  // namespace trainerd
