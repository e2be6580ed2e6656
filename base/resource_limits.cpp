#include "base/resource_limits.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <system_error>
#include <vector>

#include "base/text.h"

namespace trainerd {
namespace {

std::vector<std::string> lines_of(const Path& path) {
  return split(read_text_if_readable(path).value_or(""), '\n');
}

bool lists(std::string_view commas, std::string_view word) {
  return std::ranges::count(split(commas, ','), word) > 0;
}

// Returns nullopt if the file is missing or says "max".
std::optional<Index> number_in(const Path& path, std::size_t word = 0) {
  const auto words = split(trim(lines_of(path).front()), ' ');
  return word < words.size() ? parse_number<Index>(words[word]) : std::nullopt;
}

// Returns the number on the line that starts with `key`, as in memory.stat and meminfo.
std::optional<Index> field_in(const Path& path, std::string_view key) {
  for (const std::string& line : lines_of(path)) {
    if (line.starts_with(key)) {
      return parse_number<Index>(split(trim(line.substr(key.size())), ' ').front());
    }
  }
  return std::nullopt;
}

// Returns this process's cgroup under a v1 controller, or its v2 cgroup if `controller` is empty.
std::optional<Path> own_group(const Path& root, std::string_view controller) {
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const auto fields = split(line, ':');
    if (fields.size() >= 3 && lists(fields[1], controller)) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return std::nullopt;
}

// Returns the folders of this process's cgroup and of all its mounted ancestors.
std::vector<Path> group_folders(const Path& root, std::string_view controller) {
  const auto group = own_group(root, controller);
  if (!group) return {};
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2"
                           : type != "cgroup" || !lists(fields.back(), controller)) {
      continue;
    }
    // A container sees only a subtree, whose top is the mount's root.
    const Path below = group->lexically_relative(fields[3]);
    std::vector<Path> folders{root / Path(fields[4]).relative_path()};
    for (const Path& name : below) {
      if (name == "." || name == "..") break;
      folders.push_back(folders.back() / name);
    }
    return folders;
  }
  return {};
}

template <class Amount>
void tighten(std::optional<CgroupLimit<Amount>>& limit, Amount amount, const Path& folder) {
  if (!limit || amount < limit->amount) limit = CgroupLimit<Amount>{amount, folder.string()};
}

std::vector<std::string> memory_limits() {
  std::vector<std::string> limits;
  for (const auto& [resource, option] : {std::pair(RLIMIT_AS, 'v'), std::pair(RLIMIT_DATA, 'd')}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    limits.push_back(fmt::format("`ulimit -{}` allows {}", option,
                                 format_bytes(static_cast<Index>(limit.rlim_cur))));
  }
  return limits;
}

// Each thread needs address space for its stack, so the limits on memory count too.
std::vector<std::string> thread_limits() {
  std::vector<std::string> limits = memory_limits();
  if (rlimit limit{}; getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    limits.push_back(fmt::format("`ulimit -u` allows {} for all of your processes together",
                                 count_of(static_cast<Index>(limit.rlim_cur), "thread")));
  }
  for (const char* controller : {"pids", ""}) {
    for (const Path& folder : group_folders("/", controller)) {
      if (const std::optional<Index> count = number_in(folder / "pids.max"))
        limits.push_back(fmt::format("{} allows {}", (folder / "pids.max").string(), *count));
    }
  }
  return limits;
}

bool is_out_of_threads(const std::exception& exception) {
  const auto* error = dynamic_cast<const std::system_error*>(&exception);
  return error != nullptr && error->code().value() == EAGAIN;
}

}  // namespace

bool is_out_of_resources(const std::exception& exception) {
  return is_out_of_threads(exception) || dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
}

std::string explain_with_limits(const std::exception& exception) {
  const std::string message = exception.what();
  if (rlimit limit{}; message.find(std::generic_category().message(EMFILE)) != message.npos &&
                      message.find("ulimit") == message.npos &&
                      getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    return fmt::format("{}. `ulimit -n` allows {}", message, limit.rlim_cur);
  }
  if (!is_out_of_resources(exception)) return exception.what();
  const bool lacks_threads = is_out_of_threads(exception);
  const std::vector<std::string> limits = lacks_threads ? thread_limits() : memory_limits();
  return fmt::format("the system refused {}. {}. {}, or lower {}",
                     lacks_threads ? "another thread" : "more memory",
                     limits.empty() ? "No ulimit is set" : join(limits, ", and "),
                     limits.empty() ? "End other programs" : "Raise the limit",
                     lacks_threads ? "--num_intra_threads and --local_workers"
                                   : "--batch_size and --read_ahead_mb");
}

void start_compute_threads(int count) {
  static int started = 1;
  if (count <= started) return;
  {
    std::vector<std::future<void>> trials;
    std::promise<void> release;  // It is destroyed first, which lets the trial threads end.
    const std::shared_future<void> released = release.get_future().share();
    for (int i = started; i < count; ++i)
      trials.push_back(std::async(std::launch::async, [released] { released.wait(); }));
  }
  int present = 0;
#pragma omp parallel num_threads(count) reduction(+ : present)
  ++present;
  started = present;
}

ResourceLimits read_limits(const Path& root) {
  ResourceLimits limits;
  const auto free_kib = field_in(root / "proc/meminfo", "MemAvailable:");
  limits.machine_free_bytes =
      free_kib ? *free_kib * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

  const auto limit_memory = [&](const Path& folder, const char* file, const char* private_key,
                                const char* shared_key) {
    constexpr Index kUnlimited = Index{1} << 60;
    const Index limit = number_in(folder / file).value_or(kUnlimited);
    if (limit >= kUnlimited) return;
    const Index used = field_in(folder / "memory.stat", private_key).value_or(0) +
                       field_in(folder / "memory.stat", shared_key).value_or(0);
    tighten(limits.group_free_bytes, std::max<Index>(limit - used, 0), folder);
  };
  const auto limit_cores = [&](const Path& folder, std::optional<Index> quota,
                               std::optional<Index> period) {
    if (quota.value_or(0) <= 0 || period.value_or(0) <= 0) return;
    tighten(limits.group_cores, static_cast<double>(*quota) / static_cast<double>(*period), folder);
  };

  for (const Path& folder : group_folders(root, "memory")) {
    limit_memory(folder, "memory.limit_in_bytes", "total_rss ", "total_shmem ");
  }
  for (const Path& folder : group_folders(root, "cpu")) {
    limit_cores(folder, number_in(folder / "cpu.cfs_quota_us"),
                number_in(folder / "cpu.cfs_period_us"));
  }
  for (const Path& folder : group_folders(root, "")) {
    // Above memory.high a process is not killed, but slowed almost to a stop.
    for (const char* file : {"memory.max", "memory.high"})
      limit_memory(folder, file, "anon ", "shmem ");
    limit_cores(folder, number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1));
  }
  return limits;
}

}  // namespace trainerd
