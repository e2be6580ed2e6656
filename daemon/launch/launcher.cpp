#include "daemon/launch/launcher.h"

#include <unistd.h>

#include <array>
#include <utility>

#include "base/child.h"
#include "base/error.h"
#include "base/host.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/mpi/exchange.h"
#include "daemon/launch/processes.h"
#include "daemon/launch/slurm.h"

namespace trainerd::launch {
namespace {

constexpr double kPmiTimeoutSeconds = 600;

struct RankVariables {
  const char* launcher;
  const char* rank;
  const char* size;
};

// Inner launchers come first: under mpirun in a batch job, SLURM's variables describe mpirun.
constexpr std::array<RankVariables, 4> kRankVariables{{
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"torchrun", "RANK", "WORLD_SIZE"},
    {"a PMI launcher (MPICH, Intel MPI or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
}};

std::string text_in(const char* variable) { return environment(variable).value_or(""); }
std::optional<int> number_in(const char* variable) { return parse_number<int>(text_in(variable)); }

Path target_of(const Path& link) {
  std::error_code ignored;
  return std::filesystem::read_symlink(link, ignored);
}

// Cray's plug-in for SLURM sets PMI's rank and size, but offers no socket to go with them.
bool is_only_srun(int rank, int size) {
  return !environment("PMI_FD") && number_in("SLURM_PROCID") == rank &&
         number_in("SLURM_STEP_NUM_TASKS") == size;
}

// Wrapper scripts may stand between mpirun and this process.
pid_t open_mpi_ancestor() {
  for (pid_t process = getppid(); process > 0; process = parent_of(process)) {
    const std::string name = target_of(proc(process, "exe")).filename();
    if (is_among(name, {"mpirun", "mpiexec", "orterun", "orted", "prterun", "prte", "prted"}))
      return process;
  }
  return 0;
}

// PMI requests and answers are lines of "name=value" words. Returns the value named `wanted`.
std::string ask_pmi(const Descriptor& socket, const std::string& request,
                    const std::string& wanted = "") {
  const std::string line = fmt::format("cmd={}\n", request);
  const std::string command = request.substr(0, request.find(' '));
  bool is_open = write(socket.number(), line.data(), line.size()) == std::ssize(line);
  std::string answer;
  for (const Stopwatch waited; !answer.ends_with('\n');) {
    if (!is_open || waited.seconds() > kPmiTimeoutSeconds)
      throw Failure("the launcher does not answer the PMI request '{}'", command);
    const std::optional<std::string> more = read_some(socket, 1);
    is_open = more.has_value();
    answer += more.value_or("");
  }
  std::string value;
  for (const std::string& word : split(trim(answer), ' ')) {
    if (word.starts_with("rc=") && word != "rc=0")
      throw Failure("the launcher refuses the PMI request '{}'", command);
    if (word.starts_with(wanted + "=")) value = word.substr(wanted.size() + 1);
  }
  return value;
}

}  // namespace

Launcher Launcher::detect() {
  for (const RankVariables& variables : kRankVariables) {
    const auto rank = number_in(variables.rank);
    const auto size = number_in(variables.size);
    if (!rank || !size) continue;
    Launcher launcher{variables.launcher, *rank, *size};
    const std::string_view name = launcher.name;
    const bool is_pmi = name.starts_with("a PMI");
    if (is_pmi && is_only_srun(*rank, *size)) continue;
    // MPICH's and Intel's mpiexec set MPI_LOCALNRANKS, and srun --mpi=pmi2 does not.
    const bool is_from_srun = name == "srun" || (is_pmi && !environment("MPI_LOCALNRANKS"));
    if (is_from_srun && *rank == 0 && *size > 1 && is_typed_into_srun_shell())
      return {.is_alone_in_srun_shell = true};
    launcher.speaks_open_mpi = name == "mpirun" || (name == "srun" && environment("PMIX_RANK"));
    if (name == "mpirun") {
      launcher.process = open_mpi_ancestor();
      launcher.prefix = target_of(proc(launcher.process, "exe")).parent_path().parent_path();
    } else if (name == "torchrun") {
      launcher.first_host = text_in("MASTER_ADDR");
      launcher.job = fmt::format("{} {} {}", text_in("MASTER_PORT"), text_in("TORCHELASTIC_RUN_ID"),
                                 text_in("TORCHELASTIC_RESTART_COUNT"));
    } else if (name == "srun") {
      launcher.first_host = first_in_slurm_list(text_in("SLURM_STEP_NODELIST"));
      launcher.job = fmt::format("{} {} {}", text_in("SLURM_JOB_ID"), text_in("SLURM_STEP_ID"),
                                 text_in("SLURM_RESTART_COUNT"));
    } else {
      launcher.pmi_socket = number_in("PMI_FD").value_or(-1);
    }
    return launcher;
  }
  // In this mode Hydra does not tell the size, but the ranks must not become separate jobs.
  if (environment("PMI_PORT")) return {"Hydra with -pmi-port", number_in("PMI_ID").value_or(0), 2};
  return {};
}

std::unique_ptr<Exchange> Launcher::join_mpi() {
  if (size == 1 || !std::exchange(speaks_open_mpi, false)) return nullptr;
  std::unique_ptr<Exchange> exchange;
  try {
    exchange = make_mpi_exchange(prefix);
  } catch (const BadInput&) {
    if (first_host.empty()) throw;
    return nullptr;  // srun offers PMIx whether or not there is an Open MPI.
  }
  if (exchange->size() != size) {
    throw BadInput(
        "{} started {} ranks, but MPI sees {}. Put the lib folder of the launcher's own "
        "Open MPI first in LD_LIBRARY_PATH",
        name, size, exchange->size());
  }
  return exchange;
}

std::string Launcher::broadcast_through_pmi(const std::string& text) const {
  const Descriptor socket(pmi_socket);
  ask_pmi(socket, "init pmi_version=1 pmi_subversion=1");
  const std::string key =
      fmt::format("kvsname={} key=trainerd", ask_pmi(socket, "get_my_kvsname", "kvsname"));
  if (rank == 0) ask_pmi(socket, fmt::format("put {} value={}", key, text));
  ask_pmi(socket, "barrier_in");
  std::string shared = ask_pmi(socket, "get " + key, "value");
  ask_pmi(socket, "finalize");
  return shared;
}

bool Launcher::has_chosen_binding() const {
  for (const char* variable :
       {"OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy",
        "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set", "OMP_PLACES",
        "OMP_PROC_BIND", "GOMP_CPU_AFFINITY"}) {
    if (environment(variable)) return true;
  }
  const std::string command = read_text_if_readable(proc(process, "cmdline")).value_or("");
  for (const std::string& word : split(lower_case(command), '\0')) {
    if (is_among(Path(word).filename().native(), {"taskset", "numactl", "hwloc-bind"})) return true;
    if (word == "-rf" || word.starts_with("pe-list")) return true;
    if (word.find(":pe=") != std::string::npos) return true;
    const std::string option = word.substr(std::min(word.find_first_not_of('-'), word.size()));
    for (const char* start : {"bind-to", "cpu-set", "cpu-list", "cpus-per", "rankfile"}) {
      if (option.starts_with(start)) return true;
    }
  }
  return false;
}

bool Launcher::output_is_terminal() const {
  if (isatty(STDOUT_FILENO) == 0 || environment("TERM") == "dumb") return false;
  if (name != std::string_view("mpirun")) return true;
  // mpirun gives its ranks a terminal whatever its own output is.
  const std::string output = target_of(proc(process, "fd/1")).string();
  return output.starts_with("/dev/pts/") || output.starts_with("/dev/tty");
}

}  // namespace trainerd::launch
