#include "daemon/tools/checkup.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/child.h"
#include "base/host.h"
#include "base/resource_limits.h"
#include "base/text.h"
#include "comm/open_mpi.h"
#include "daemon/cluster/needs.h"
#include "daemon/data_commands/download.h"
#include "daemon/gpu/gpu.h"
#include "daemon/job/input_options.h"
#include "daemon/job/replicas.h"
#include "daemon/launch/machine.h"
#include "data/inspect.h"
#include "kernels/cpu/backend.h"

namespace trainerd {
namespace {

class Checkup {
 public:
  explicit Checkup(const Settings& given) : given_(given) {}

  std::vector<Diagnosis> run() && {
    check("GPU", &Checkup::gpu);
    check("cores", &Checkup::cores);
    check("cgroup", &Checkup::control_group);
    check("memory", &Checkup::memory);
    check("MPI", &Checkup::mpi);
    check("libcurl", &Checkup::downloads);
    check("open files", &Checkup::open_files);
    if (given_.has("data_dir")) check("data", &Checkup::data);
    check("disk", &Checkup::disk);
    check("cache", &Checkup::cache);
    return std::move(found_);
  }

 private:
  // The product's own errors come with their remedies.
  void check(const char* topic, void (Checkup::*examine)()) try {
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
    if (!wants_gpu(given_)) {
      ok(fmt::format("none is {}, so it computes on the CPU: {}",
                     has_nvidia_device() ? "asked for" : "here",
                     make_cpu_backend({})->description()));
      found_.back().must_match = "the CPU";
      return;
    }
    const Gpu first(0);
    const Driver driver = Driver::ask();
    const Index cards = std::ssize(driver.cards);
    ok(fmt::format("{} x {}, with a driver for CUDA {}.{} and {}", cards, first.card().name,
                   driver.cuda_version / 1000, driver.cuda_version % 1000 / 10,
                   load_gpu_plugin(driver, first.card()).description));
    found_.back().must_match = "a GPU";
    if (local_workers_in(given_) > cards)
      note("workers would share a card, and sum through the host",
           fmt::format("Give --num_gpus={}", cards));
  }

  void cores() {
    const Index allowed = std::ssize(Cores().allowed_to(0));
    const Index online = sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t mask{};
    sched_getaffinity(0, sizeof mask, &mask);
    if (CPU_COUNT(&mask) < online) {
      note(fmt::format("this process is bound to {} of the host's {} hardware threads",
                       CPU_COUNT(&mask), online),
           "Unless that is your share, use `mpirun --bind-to none`, a larger --cpus-per-task, or "
           "no taskset");
    } else {
      ok(fmt::format("{}, with no binding", count_of(allowed, "core")));
    }
    const Index threads =
        given_.has("num_intra_threads")
            ? given_.integer("num_intra_threads")
            : parse_number<Index>(environment("OMP_NUM_THREADS").value_or("")).value_or(0);
    if (threads > 0 && threads * workers() != allowed) {
      note(fmt::format("{} would run on {}", count_of(threads * workers(), "thread"),
                       count_of(allowed, "core")),
           "Unset OMP_NUM_THREADS and leave out --num_intra_threads");
    }
    if (double load = 0; getloadavg(&load, 1) == 1 && load > static_cast<double>(online) / 2) {
      note(fmt::format("other work keeps {:.1f} of {} hardware threads busy", load, online),
           "Steps go at the pace of the slowest thread. Wait, or lower --num_intra_threads");
    }
  }

  void control_group() {
    if (!limits_.group_cores && !limits_.group_free_bytes) return ok("no limit on cores or memory");
    if (const auto& limit = limits_.group_cores) {
      note(fmt::format("{} allows {:g} cores' time", limit->group, limit->amount),
           "trainerd fits its threads to that. For more speed, raise the job's or the container's "
           "CPU limit");
    }
    if (const auto& limit = limits_.group_free_bytes) {
      note(fmt::format("{} has {} of memory left", limit->group, format_bytes(limit->amount)),
           "trainerd refuses a run that would not fit. For a larger one, raise --mem or the "
           "container's limit");
    }
  }

  void memory() {
    const Index free = free_memory_bytes();
    if (!given_.has("model"))
      return ok(fmt::format("{} free. With --model this says whether it fits", format_bytes(free)));
    needs_ = RoleNeeds::of(given_, workers(), wants_gpu(given_));
    const Index needed = needs_->least_worker_bytes * workers();
    const std::string text =
        fmt::format("{} free, and {} needs about {} at its own input size", format_bytes(free),
                    given_.text("model"), format_bytes(needed));
    needed <= free
        ? ok(text)
        : problem(text, "Lower --batch_size. --global_batch_size keeps the size of a step");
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
    check_downloader();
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
        : note(text, fmt::format("Shards and peers take one each. Run `ulimit -n {}`", kEnough));
  }

  void data() {
    constexpr Index kTried = 64;
    const InputOptions input = InputOptions::from(given_);
    DataOptions options = input.data;
    options.most_held_bytes = free_memory_bytes();
    const Data data = open_data(options);
    ok(fmt::format("{} of {} classes in {}", count_of(data.main().size(), "image"),
                   data.classes.size(), data.format));
    found_.back().must_match = data.fingerprint;
    if (!data.validation) note("it has no validation part", "--validation_fraction holds one out");
    Index bad = std::ssize(data.flaws);
    if (!data.is_held && data.training) {
      inspect(data.training, training_itinerary(*data.training, kTried, {kTried}, 0, {}, 1),
              input.read_ahead_bytes, [&](const ReadAhead::Slice& slice) {
                bad += std::ranges::count_if(
                    slice.images, [](const StoredImage& image) { return !image.fault.empty(); });
              });
    }
    if (bad == 0) return;
    const std::string text =
        fmt::format("its index and {} of its images show {}", kTried, count_of(bad, "bad record"));
    constexpr const char* kRemedy = "`trainerd data check` lists them all";
    bad > input.bad_record_limit(data) ? problem(text, kRemedy) : note(text, kRemedy);
  }

  void disk() {
    const Path folder = absolute_path(given_.has("train_dir") ? given_.text("train_dir") : ".");
    const Path nearest = nearest_that_exists(folder);
    struct statfs disk {};
    if (!can_write_in(nearest) || statfs(nearest.c_str(), &disk) != 0) {
      const std::string text = fmt::format("cannot write in {}", nearest.string());
      return given_.has("train_dir") ? problem(text, "Choose another --train_dir")
                                     : note(text, "Give --train_dir to check that folder");
    }
    const auto free = static_cast<Index>(disk.f_bavail * disk.f_bsize);
    const Index each = needs_ ? needs_->checkpoint_bytes : 0;
    const Index keep = std::max<Index>(given_.integer("max_ckpts_to_keep"), 1);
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
  Index workers() const { return std::max(local_workers_in(given_), 1); }

  const Settings& given_;
  Limits limits_ = read_limits();
  std::optional<RoleNeeds> needs_;
  const char* topic_ = "";
  std::vector<Diagnosis> found_;
};

}  // namespace

std::vector<Diagnosis> check_up(const Settings& given) { return Checkup(given).run(); }

}  // namespace trainerd
