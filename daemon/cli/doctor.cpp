// `trainerd doctor` checks whether hosts can run a job. It changes nothing but trainerd's cache.

#include <linux/magic.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <iostream>

#include "base/child.h"
#include "base/console.h"
#include "base/encoding.h"
#include "base/host.h"
#include "base/json.h"
#include "base/resource_limits.h"
#include "base/text.h"
#include "comm/mpi/open_mpi.h"
#include "daemon/cli/commands.h"
#include "daemon/cluster/node_link.h"
#include "daemon/cluster/schedulers.h"
#include "daemon/launch/machine.h"
#include "daemon/node/serve.h"
#include "daemon/store/download.h"
#include "daemon/train/gpu/gpu.h"
#include "data/discovery/inspect.h"
#include "kernels/cpu/backend.h"

namespace trainerd::cli {
namespace {

struct Diagnosis {
  std::string level;  // It is "ok", "note", or "problem" for something that would stop a run.
  std::string topic;
  std::string text;
  std::string remedy{};      // It is empty if the text already ends with a remedy.
  std::string must_match{};  // All hosts of a job must report the same value here.
};
using Diagnoses = std::vector<Diagnosis>;

class HostChecks {
 public:
  explicit HostChecks(const config::DoctorConfig& config) : config_(config) {}

  Diagnoses run() && {
    check("GPU", &HostChecks::gpu);
    check("cores", &HostChecks::cores);
    check("cgroup", &HostChecks::control_group);
    check("memory", &HostChecks::memory);
    check("MPI", &HostChecks::mpi);
    check("libcurl", &HostChecks::downloads);
    check("open files", &HostChecks::open_files);
    if (job_.names_data) check("data", &HostChecks::data);
    check("disk", &HostChecks::disk);
    check("cache", &HostChecks::cache);
    return std::move(found_);
  }

 private:
  // An error needs no separate remedy, because its message already says what to do.
  void check(const char* topic, void (HostChecks::*examine)()) try {
    topic_ = topic;
    (this->*examine)();
  } catch (const Error& error) {
    problem(error.what(), "");
  }
  void ok(std::string text) { found_.push_back({"ok", topic_, std::move(text)}); }
  void note(std::string text, std::string remedy) {
    found_.push_back({"note", topic_, std::move(text), std::move(remedy)});
  }
  void problem(std::string text, std::string remedy) {
    found_.push_back({"problem", topic_, std::move(text), std::move(remedy)});
  }

  void gpu() {
    if (!train::wants_gpu(job_.device)) {
      ok(fmt::format("none is {}, so the run uses the CPU: {}",
                     train::has_nvidia_device() ? "asked for" : "here",
                     make_cpu_backend({})->description()));
      found_.back().must_match = "the CPU";
      return;
    }
    const train::Gpu first(0);
    const train::Driver driver = train::Driver::ask();
    const Index cards = std::ssize(driver.cards);
    ok(fmt::format("{} x {}, with a driver for CUDA {}.{} and {}", cards, first.card().name,
                   driver.cuda_version / 1000, driver.cuda_version % 1000 / 10,
                   train::load_gpu_plugin(driver, first.card()).description));
    found_.back().must_match = "a GPU";
    if (job_.local_workers > cards)
      note("workers would share a GPU, and could not use NCCL",
           fmt::format("Give --num_gpus={}", cards));
  }

  void cores() {
    const Index allowed = std::ssize(CpuTopology().allowed_to(0));
    const Index online = sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t mask{};
    sched_getaffinity(0, sizeof mask, &mask);
    if (CPU_COUNT(&mask) < online) {
      note(fmt::format("this process is bound to {} of the host's {} hardware threads",
                       CPU_COUNT(&mask), online),
           "If you expect more, use `mpirun --bind-to none`, a larger --cpus-per-task, or "
           "no taskset");
    } else {
      ok(fmt::format("{}, with no binding", count_of(allowed, "core")));
    }
    const Index threads =
        job_.threads > 0
            ? job_.threads
            : parse_number<Index>(environment("OMP_NUM_THREADS").value_or("")).value_or(0);
    if (threads > 0 && threads * workers() != allowed) {
      note(fmt::format("{} would run on {}", count_of(threads * workers(), "thread"),
                       count_of(allowed, "core")),
           "Unset OMP_NUM_THREADS and leave out --num_intra_threads");
    }
    if (double load = 0; getloadavg(&load, 1) == 1 && load > static_cast<double>(online) / 2) {
      note(fmt::format("other work keeps {:.1f} of {} hardware threads busy", load, online),
           "Each step waits for the slowest thread. Wait, or lower --num_intra_threads");
    }
  }

  void control_group() {
    if (!limits_.group_cores && !limits_.group_free_bytes) return ok("no limit on cores or memory");
    if (const auto& limit = limits_.group_cores) {
      note(
          fmt::format("{} allows {:g} cores' time", limit->group, limit->amount),
          "trainerd limits its threads to that. For more speed, raise the job's or the container's "
          "CPU limit");
    }
    if (const auto& limit = limits_.group_free_bytes) {
      note(fmt::format("{} has {} of memory left", limit->group, format_bytes(limit->amount)),
           "trainerd refuses a run that would not fit. For a larger one, raise --mem or the "
           "container's limit");
    }
  }

  void memory() {
    const Index free = launch::free_memory_bytes();
    if (job_.model.empty())
      return ok(
          fmt::format("{} free. Give --model to check whether a model fits", format_bytes(free)));
    needs_ = cluster::RoleNeeds::of(
        config_.given, workers(), job_.ps_count,
        train::wants_gpu(job_.device) ? train::kGpuProfile : train::kCpuProfile);
    const Index needed = needs_->min_worker_bytes * workers();
    const std::string text = fmt::format("{} free, and {} needs about {} at its own input size",
                                         format_bytes(free), job_.model, format_bytes(needed));
    needed <= free
        ? ok(text)
        : problem(text, "Lower --batch_size. Set --global_batch_size to keep the effective batch");
  }

  void mpi() {
    constexpr const char* kWithout = "--hosts and --local_workers need none";
    const std::optional<std::string> answer = output_of({"mpirun", "--version"}, 10);
    if (!answer)
      return note("there is no mpirun in PATH",
                  fmt::format("Load an MPI module if you want it. {}", kWithout));
    const std::string version(trim(split(*answer, '\n')[0]));
    if (version.find("Open MPI") == version.npos && version.find("OpenRTE") == version.npos)
      return ok("mpirun is not Open MPI's, so ranks exchange over trainerd's own RPC");
    const Path launcher =
        trim(output_of({"sh", "-c", "readlink -f \"$(command -v mpirun)\""}, 10).value_or(""));
    OpenMpi::check_library(launcher.parent_path().parent_path());
    ok(fmt::format("{}, and its library loads", version));
  }

  void downloads() try {
    store::check_downloader();
    ok("it loads");
  } catch (const Failure& failure) {
    note(failure.what(),
         "Only `data fetch` and hf: weights need it. Install it, or fetch on another host");
  }

  void open_files() {
    constexpr rlim_t kEnough = 1024;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const std::string text = fmt::format("up to {}", limit.rlim_cur);
    limit.rlim_cur >= kEnough
        ? ok(text)
        : note(text,
               fmt::format("Each shard and each peer needs one. Run `ulimit -n {}`", kEnough));
  }

  void data() {
    constexpr Index kSampled = 64;
    const config::InputOptions input = config::InputOptions::from(config_.given);
    DataOptions options = input.data;
    options.max_in_memory_bytes = launch::free_memory_bytes();
    const Data data = open_data(options);
    ok(fmt::format("{} of {} classes in {}", count_of(data.main().size(), "image"),
                   data.classes.size(), data.format));
    found_.back().must_match = data.fingerprint;
    if (!data.validation) note("it has no validation part", "--validation_fraction holds one out");
    Index bad = std::ssize(data.index_errors);
    if (!data.is_in_memory && data.training) {
      inspect(data.training, training_sampler(*data.training, kSampled, {kSampled}, 0, {}, 1),
              input.read_ahead_bytes, [&](const ReadAhead::Slice& slice) {
                bad += std::ranges::count_if(
                    slice.images, [](const StoredImage& image) { return !image.error.empty(); });
              });
    }
    if (bad == 0) return;
    const std::string text = fmt::format("its index and {} of its images show {}", kSampled,
                                         count_of(bad, "bad record"));
    constexpr const char* kRemedy = "`trainerd data check` lists them all";
    bad > input.bad_record_limit(data) ? problem(text, kRemedy) : note(text, kRemedy);
  }

  void disk() {
    const Path folder = absolute_path(job_.train_dir.empty() ? "." : job_.train_dir);
    const Path nearest = nearest_that_exists(folder);
    struct statfs disk {};
    if (!can_write_in(nearest) || statfs(nearest.c_str(), &disk) != 0) {
      const std::string text = fmt::format("cannot write in {}", nearest.string());
      return !job_.train_dir.empty() ? problem(text, "Choose another --train_dir")
                                     : note(text, "Give --train_dir to check that folder");
    }
    const auto free = static_cast<Index>(disk.f_bavail * disk.f_bsize);
    const Index each = needs_ ? needs_->checkpoint_bytes : 0;
    const Index keep = std::max<Index>(config_.checkpoints_to_keep, 1);
    const std::string text =
        fmt::format("{} free at {}{}", format_bytes(free), folder.string(),
                    needs_ ? fmt::format(", for checkpoints of {}", format_bytes(each)) : "");
    if (free <= 2 * each) return problem(text, "Make room, or choose another --train_dir");
    free < (keep + 3) * each ? note(text, "Make room, or lower --max_ckpts_to_keep") : ok(text);
    if (disk.f_type == TMPFS_MAGIC)
      note("that folder is in memory, and a reboot loses it", "Choose a --train_dir on a disk");
  }

  void cache() {
    const Path folder = cache_folder();
    if (!folder.empty() && can_write_in(nearest_that_exists(folder))) return ok(folder.string());
    note("there is no folder for indexes, downloads and tuning", "Set $TRAINERD_CACHE");
  }

  static Path nearest_that_exists(Path path) {
    for (std::error_code ignored; !exists(path, ignored) && path.has_relative_path();)
      path = path.parent_path();
    return path;
  }
  static bool can_write_in(const Path& folder) {
    std::error_code ignored;
    return is_directory(folder, ignored) && access(folder.c_str(), W_OK | X_OK) == 0;
  }
  Index workers() const { return std::max(job_.local_workers, 1); }

  const config::DoctorConfig& config_;
  const config::JobFlags& job_ = config_.job;
  ResourceLimits limits_ = read_limits();
  std::optional<cluster::RoleNeeds> needs_;
  const char* topic_ = "";
  Diagnoses found_;
};

Diagnoses check_remote_host(const config::HostEntry& host, const config::DoctorConfig& config) try {
  constexpr std::size_t kMaxFindings = 1000;
  cluster::Tunnel tunnel({host.name, config.cluster.ssh_command, {"examine"}});
  tunnel.write_line(config.settings_for(host).encode());
  Diagnoses found{{"ok", "SSH", "it logs in, and trainerd runs there"}};
  while (found.size() < kMaxFindings) {
    std::vector<std::string> parts = json_strings_in(tunnel.read_line(config.timeout_seconds));
    if (parts.empty()) break;
    parts.resize(5);
    found.push_back({parts[0], parts[1], parts[2], parts[3], parts[4]});
  }
  return found;
} catch (const Error& error) {
  return {{"problem", "SSH", error.what(),
           fmt::format("`ssh {} true` must work with no password, and the host needs this one's "
                       "processor family and glibc",
                       host.name)}};
}

void compare_hosts(const std::vector<config::HostEntry>& hosts, std::vector<Diagnoses>& all) {
  // For each topic, this holds the first host that reported on it, and what that host has.
  std::map<std::string, std::pair<std::string, std::string>> firsts;
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const Diagnosis& one : Diagnoses(all[i])) {
      if (one.must_match.empty()) continue;
      const auto& [host, has] =
          firsts.try_emplace(one.topic, hosts[i].name, one.must_match).first->second;
      if (has == one.must_match) continue;
      all[i].push_back(
          {"problem", one.topic, fmt::format("it has {}, but {} has {}", one.must_match, host, has),
           one.topic == "data" ? "Copy the data again" : "Give --device=cpu, or leave a host out"});
    }
  }
}

}  // namespace

void run_doctor(const config::DoctorConfig& config) {
  std::vector<config::HostEntry> hosts = config.cluster.hosts;
  std::vector<Diagnoses> all(hosts.size());
  cluster::for_all_hosts(std::ssize(hosts),
                         [&](Index i) { all[i] = check_remote_host(hosts[i], config); });
  compare_hosts(hosts, all);
  if (hosts.empty()) {
    hosts.push_back({host_name()});
    all.push_back(HostChecks(config).run());
  }

  std::string text;
  Index problems = 0;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    text += fmt::format("{}{}\n", i > 0 ? "\n" : "", hosts[i].name);
    for (const Diagnosis& one : all[i]) {
      problems += one.level == "problem" ? 1 : 0;
      text += fmt::format("  {:<9}{:<12}{}\n", printable(one.level), printable(one.topic),
                          printable(one.text));
      if (!one.remedy.empty()) text += fmt::format("{:<23}{}\n", "", printable(one.remedy));
    }
  }
  print_now(text);
  if (problems > 0) throw Failure("found {}", count_of(problems, "problem"));
}

// This is `trainerd examine`, which check_remote_host runs on the other host.
void answer_doctor(const config::CommandLine& /*line*/) {
  print_now(fmt::format("\n{}\n", node::kIsReady));
  std::string question;
  std::getline(std::cin, question);
  for (const Diagnosis& one :
       HostChecks(config::DoctorConfig::from({config::Settings::decode(question)})).run()) {
    print_now(json_strings({one.level, one.topic, as_utf8(one.text), one.remedy, one.must_match}) +
              "\n");
  }
  print_now("\n");
}

}  // namespace trainerd::cli
