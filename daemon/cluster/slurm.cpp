// `trainerd slurm` writes a batch script that saves before its time limit and requeues itself.

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/schedulers.h"
#include "daemon/cluster/slurm_partition.h"
#include "daemon/store/train_folder.h"

namespace trainerd::cluster {
namespace {

// The shell handles a signal only during `wait`, which then returns early.
constexpr const char* kWaiting = R"sh(step=$!

# USR1 announces the time limit, and TERM a scancel.
ending=
trap 'ending=${ending:-limit}; kill -USR1 "$step"' USR1
trap 'ending=cancelled' TERM
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
status=$?

# srun reports the highest status of any task, so a task that was killed hides how the others ended.
if ((status > 128)) && [[ $(last_record) != "$record_before" && $(last_record) == *'"event": "done"'* ]]; then
  exit 0
fi
# 75 says that it has saved a checkpoint. In an array, the plain id may stand for all of its jobs.
if [[ $ending == limit ]] && ((status == 75 || status > 128)); then
  scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
)sh";

// Returns the value that the user's own --sbatch lines give to any of these options.
std::optional<std::string> own_option(const config::SlurmConfig& config,
                                      std::initializer_list<std::string_view> names) {
  std::vector<std::string> words = split(join(config.sbatch_options, " "), ' ');
  std::erase(words, "");
  std::optional<std::string> value;
  for (std::size_t i = 0; i < words.size(); ++i) {
    for (const std::string_view name : names) {
      if (!words[i].starts_with(name)) continue;
      const std::string rest = words[i].substr(name.size());
      if (rest.empty() && i + 1 < words.size()) value = words[i + 1];
      if (rest.starts_with('=')) value = rest.substr(1);
      if (name.size() == 2 && !rest.empty()) value = rest;
    }
  }
  return value;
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

// SLURM refuses a job that asks for GPUs in two ways, so the user's own way replaces ours.
struct GpuBooking {
  Index per_node = 0;
  bool is_users_own = false;
};

Index own_count(const config::SlurmConfig& config, std::initializer_list<std::string_view> names) {
  const std::string value = own_option(config, names).value_or("");
  return parse_number<Index>(split(split(value, ':').back(), '-')[0]).value_or(0);
}

Index nodes_of(const config::SlurmConfig& config) {
  const Index own = own_count(config, {"--nodes", "-N"});
  return own > 0 ? own : config.nodes;
}

GpuBooking book_gpus(const config::SlurmConfig& config, const PartitionShape& partition) {
  const config::RemoteJob& job = config.job;
  const Index offered = partition.gpu_node.value_or(NodeShape()).gpus;
  if (const Index per_task = own_count(config, {"--gpus-per-task"}); per_task > 0) {
    if (job.ps_count > 0)
      log_warning("--gpus-per-task books GPUs for the parameter servers too. Use --gpus-per-node");
    const Index tasks = offered / per_task - job.ps_count / nodes_of(config);
    return {std::max<Index>(tasks, 1), true};
  }
  const std::string resources = own_option(config, {"--gres"}).value_or("");
  const Index own = std::max({gpus_in(resources), own_count(config, {"--gpus-per-node"}),
                              ceil_div(own_count(config, {"--gpus", "-G"}), nodes_of(config))});
  if (own > 0) return {own, true};

  const Index usual = std::max<Index>(offered, job.device == config::DeviceChoice::gpu ? 1 : 0);
  const bool wants_none =
      job.device == config::DeviceChoice::cpu || resources.find("gpu:") != resources.npos;
  const Index gpus = wants_none ? 0 : job.gpus.value_or(usual);
  if (gpus == 0 && offered > 0) {
    log_warning("the partition has GPUs, but the script books none, as the flags ask");
  } else if (gpus == 0 && !partition.any_node && !job.names_device) {
    log_warning(
        "sinfo does not describe the partition, so the script books no GPU. To book some, give "
        "--num_gpus");
  } else if (gpus > 0 && !job.gpus && offered > 0 && partition.has_nodes_without_gpus) {
    log_info(fmt::format(
        "only some nodes of the partition have GPUs. The script books {} on each node, and "
        "--device=cpu books none",
        gpus));
  }
  return {gpus};
}

// Of two lines with one option, the later counts. The user's own lines go between these.
struct ResourceLines {
  std::string first;
  std::string last{};
};

ResourceLines resources_for(const config::SlurmConfig& config) {
  const Index nodes = nodes_of(config);
  const config::RemoteJob& job = config.job;
  const PartitionShape partition =
      PartitionShape::of(own_option(config, {"--partition", "-p"}).value_or(config.partition));
  const auto [gpus, is_users_own] = book_gpus(config, partition);
  const NodeShape node = (gpus > 0 && partition.gpu_node ? partition.gpu_node : partition.any_node)
                             .value_or(NodeShape());
  const Index workers = std::max<Index>(job.local_workers > 0 ? job.local_workers : gpus, 1);
  if (job.ps_count % nodes != 0) throw BadInput("--num_ps must be a multiple of --nodes");
  const Index ps = job.ps_count / nodes;
  const RoleNeeds needs = RoleNeeds::of(job.given, nodes * workers, job.ps_count,
                                        gpus > 0 ? train::kGpuProfile : train::kCpuProfile);
  needs.warn_of_idle_workers(nodes * workers);
  Index cpus = needs.worker_cores * node.cpus_per_core;
  if (node.cpus > 0) {
    const Index share = node.cpus / node.cpus_per_core / (workers + ps) * node.cpus_per_core;
    cpus = std::clamp<Index>(share, std::max(job.threads, 1), cpus);
  }

  std::string lines =
      fmt::format("#SBATCH --nodes={}\n#SBATCH --ntasks-per-node={}\n", nodes, workers + ps);
  if (!own_option(config, {"--cpus-per-gpu"}))
    lines += directive("cpus-per-task", std::to_string(cpus));
  if (!own_option(config, {"--mem-per-cpu", "--mem-per-gpu"}))
    lines += directive("mem", fmt::format("{}M", workers * needs.worker_mib + ps * needs.ps_mib));
  if (gpus == 0 || is_users_own) return {lines};
  if (const std::optional<std::string> others = own_option(config, {"--gres"}))
    return {lines, directive("gres", fmt::format("{},gpu:{}", *others, gpus))};
  return {lines + directive("gres", fmt::format("gpu:{}", gpus))};
}

}  // namespace

std::string slurm_script(const config::SlurmConfig& config) {
  // SLURM may send the signal a minute early, and a checkpoint takes time to write.
  const Index lead = std::clamp<Index>(seconds_in(config.time_limit) / 10, 20, 300);
  const ResourceLines resources = resources_for(config);
  std::string script = "#!/bin/bash\n" + directive("job-name", config.name) + resources.first +
                       directive("time", config.time_limit) +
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
  script += resources.last;
  if (!config.preamble.empty()) script += fmt::format("\n{}\n", config.preamble);
  if (config.job.train_dir.empty() && config.job.names_data) {
    log_warning("there is no --train_dir, so the job can neither save nor resume");
  }

  const Path folder = config.job.train_dir;
  script += fmt::format(
      "\nlast_record() {{ tail -n 1 {} 2>/dev/null; }}\nrecord_before=$(last_record)\n",
      script_word(folder.empty() ? "/dev/null" : store::TrainFolder(folder).metrics().native()));

  // A site may have srun end all tasks when one exits, but the others can go on without it.
  script += "\nsrun --mpi=none --kill-on-bad-exit=0 --wait=0";
  if (!own_option(config, {"--cpus-per-gpu"}))
    script += " --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"";
  // NCCL needs each task to see the other tasks' GPUs.
  if (own_option(config, {"--gpus-per-task"})) script += " --gpu-bind=none";
  // The last ranks are the parameter servers, so a cyclic distribution spreads them evenly.
  if (config.job.ps_count > 0) script += " --distribution=cyclic";
  script += " " + script_word(own_program());
  for (const std::string& word : config.task_arguments) script += " \\\n  " + script_word(word);
  return script + " &\n" + kWaiting;
}

}  // namespace trainerd::cluster
