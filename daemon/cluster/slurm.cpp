// `trainerd slurm` writes a batch script that saves before its time limit and requeues itself.

#include "base/child.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/schedulers.h"

namespace trainerd::cluster {
namespace {

// The shell handles a signal only during `wait`, which then returns early.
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

// These are the resources of the partition's smallest node, or 0 if sinfo does not report them.
struct NodeShape {
  Index cores = 0;
  Index gpus = 0;
};

// Counts the GPUs in a list like "gpu:a100:4(S:0-1),mps:400".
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
  std::optional<NodeShape> smallest;
  for (const std::string& line :
       split(output_of({"sinfo", "--noheader", "--exact", "--format=%P %c %G"}, 5).value_or(""),
             '\n')) {
    const std::vector<std::string> cells = split(line, ' ');
    if (cells.size() != 3) continue;
    const bool is_chosen = partition.empty() ? cells[0].ends_with('*')
                                             : cells[0] == partition || cells[0] == partition + "*";
    if (!is_chosen) continue;
    const NodeShape shape{parse_number<Index>(cells[1]).value_or(0), gpus_in(cells[2])};
    smallest = smallest ? NodeShape{std::min(smallest->cores, shape.cores),
                                    std::min(smallest->gpus, shape.gpus)}
                        : shape;
  }
  return smallest.value_or(NodeShape());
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
    throw BadInput("an #SBATCH line cannot hold the control characters in '{}'", printable(value));
  std::string quoted;
  for (const char c : value)
    quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return fmt::format("#SBATCH --{}=\"{}\"\n", option, quoted);
}

// The script may be shown on a terminal, so bash's $'...' spells out what is not printable.
std::string script_word(std::string_view word) {
  if (printable_lines(word) == word) return shell_quoted(word);
  std::string quoted = "$'";
  for (const unsigned char byte : word) {
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\';
    quoted += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  }
  return quoted + "'";
}

std::string resources_for(const config::SlurmConfig& config) {
  const config::RemoteJob& job = config.job;
  const NodeShape node = shape_of(config.partition);
  const Index default_gpus =
      std::max<Index>(node.gpus, job.device == config::DeviceChoice::gpu ? 1 : 0);
  const Index gpus = job.device == config::DeviceChoice::cpu ? 0 : job.gpus.value_or(default_gpus);
  const Index workers = std::max<Index>(job.local_workers > 0 ? job.local_workers : gpus, 1);
  if (job.ps_count % config.nodes != 0) throw BadInput("--num_ps must be a multiple of --nodes");
  const Index ps = job.ps_count / config.nodes;
  const RoleNeeds needs = RoleNeeds::of(job.given, config.nodes * workers, job.ps_count,
                                        gpus > 0 ? train::kGpuProfile : train::kCpuProfile);
  const Index cores = node.cores == 0 || job.threads > 0
                          ? needs.worker_cores
                          : std::clamp<Index>(node.cores / (workers + ps), 1, needs.worker_cores);
  return fmt::format(
      "#SBATCH --nodes={}\n#SBATCH --ntasks-per-node={}\n#SBATCH --cpus-per-task={}\n#SBATCH "
      "--mem={}M\n{}",
      config.nodes, workers + ps, cores, workers * needs.worker_mib + ps * needs.ps_mib,
      gpus > 0 ? fmt::format("#SBATCH --gres=gpu:{}\n", gpus) : "");
}

}  // namespace

std::string slurm_script(const config::SlurmConfig& config) {
  // SLURM may send the signal a minute early, and a checkpoint takes time to write.
  const Index lead = std::clamp<Index>(seconds_in(config.time_limit) / 10, 20, 300);
  std::string script = "#!/bin/bash\n" + directive("job-name", config.name) +
                       resources_for(config) + directive("time", config.time_limit) +
                       directive("partition", config.partition) +
                       directive("account", config.account);
  script += fmt::format(
      "#SBATCH --signal=B:USR1@{}\n#SBATCH --requeue\n#SBATCH --open-mode=append\n", lead);
  for (const std::string& line : config.sbatch_options) {
    if (!line.starts_with('-') && !line.starts_with("#SBATCH ")) {
      throw BadInput("--sbatch takes an option like --sbatch=--qos=long, not '{}'",
                     printable(line));
    }
    script += fmt::format("{}{}\n", line.starts_with('-') ? "#SBATCH " : "", line);
  }
  if (!config.preamble.empty()) script += fmt::format("\n{}\n", config.preamble);
  if (config.job.train_dir.empty() && config.job.names_data) {
    log_warning("there is no --train_dir, so the job can neither save nor resume");
  }

  // The last ranks are the parameter servers, so a cyclic distribution spreads them evenly.
  script += fmt::format("\nsrun --mpi=none --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"{} {}",
                        config.job.ps_count > 0 ? " --distribution=cyclic" : "",
                        script_word(own_program()));
  for (const std::string& word : config.task_arguments) script += " \\\n  " + script_word(word);
  return script + " &\n" + kWaiting;
}

}  // namespace trainerd::cluster
