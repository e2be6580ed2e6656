#include <cstdint>
#include <numeric>

#include "base/checksum.h"
#include "base/json.h"
#include "base/random.h"
#include "base/resource_limits.h"
#include "base/text.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {

TEST_CASE("the generator gives the published answers of Philox") {
  CHECK(philox({}, 0) == RandomBlock{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox({~0U, ~0U, ~0U, ~0U}, ~std::uint64_t{0}) ==
        RandomBlock{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

TEST_CASE("a checksum is CRC-32C and can be continued") {
  using namespace std::string_view_literals;
  CHECK(crc32c(bytes_of("123456789"sv)) == 0xE3069283);
  CHECK(crc32c(bytes_of("6789"sv), crc32c(bytes_of("12345"sv))) == 0xE3069283);
}

TEST_CASE("the nearest name allows for slips and for parts") {
  const std::vector<std::string> names{"model", "momentum", "num_epochs", "num_epochs_per_decay"};
  CHECK(nearest("modle", names) == "model");
  CHECK(nearest("MOMENTUM", names) == "momentum");
  CHECK(nearest("epochs", names) == "num_epochs");
}

TEST_CASE("text stays text in JSON") {
  const std::string line = json_object({{"host", "a\"b\n\xFF"}, {"pid", Index{3}}});
  CHECK(line == "{\"host\": \"a\\\"b\\n\xEF\xBF\xBD\", \"pid\": 3}");
  CHECK(parse_json_object(line).at("pid") == JsonValue(Index{3}));
  CHECK(parse_json_object(line.substr(0, 9)).empty());
}

TEST_CASE("an atomic file appears whole or not at all") {
  const Scratch scratch;
  const Path path = scratch.write("file", "old");
  {
    AtomicFile abandoned(path);
    abandoned.file().write("half");
    CHECK(contents(path) == "old");
  }
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 1);
  write_atomically(path, "new");
  CHECK(contents(path) == "new");
}

TEST_CASE("cgroup v2 limits are the tightest on the way to the root") {
  const Scratch root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:     800 kB\n");
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("proc/self/mountinfo",
             "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\nshmem 500\n");
  root.write("sys/fs/cgroup/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "150000 100000\n");

  const ResourceLimits limits = read_limits(root.path());
  CHECK(limits.machine_free_bytes == 800 * 1024);
  CHECK(limits.group_free_bytes.value().amount == 3500);
  CHECK(limits.group_free_bytes.value().group.ends_with("/job"));
  CHECK(limits.group_cores.value().amount == 1.5);

  root.write("sys/fs/cgroup/job/memory.high", "4000\n");
  CHECK(read_limits(root.path()).group_free_bytes.value().amount == 2500);
}

TEST_CASE("cgroup v1 limits are found inside a container") {
  const Scratch root;
  root.write("proc/self/cgroup", "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/\n");
  root.write("proc/self/mountinfo",
             "1 1 0:1 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
             "2 1 0:2 /docker/a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
             "3 1 0:3 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");

  const ResourceLimits limits = read_limits(root.path());
  CHECK(limits.group_cores.value().amount == 3);
  CHECK(!limits.group_free_bytes);
}

TEST_CASE("a large file is written whole from pieces of any length") {
  std::vector<std::uint32_t> numbers(9'000'001);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::span<const std::byte> all = bytes_of(numbers);
  const Scratch scratch;
  File file = File::for_rewriting(scratch.path() / "large");
  write_direct(file, std::array{all.first(7), all.first(0), all.subspan(7, 20'000'000),
                                all.subspan(20'000'007)});
  CHECK(crc32c_of_file(file.path()) == crc32c(all));
}

}  // namespace trainerd
