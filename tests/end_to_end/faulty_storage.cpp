// For LD_PRELOAD: makes the files below $FAULTY_FOLDER behave as on a slow, flaky or hung server.
//
//   FAULTY_DELAY_MS   is added to every read and every stat.
//   FAULTY_EVERY      makes every so many calls fail: in turn with ESTALE, EIO, a short read and an
//                     early end. A descriptor that gave ESTALE does so for good.
//   FAULTY_SWITCH     names a file. While it is there, reads do as it says: "hang" or "fail".
//   FAULTY_LOG        names a file that gets a line for each read: the process and the bytes.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_faulty(std::string_view path) {
  static const std::string folder = setting("FAULTY_FOLDER");
  return !folder.empty() && path.starts_with(folder);
}

bool is_faulty(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 && is_faulty(path.data());
}

void delay() { usleep(1000 * std::strtol(setting("FAULTY_DELAY_MS").c_str(), nullptr, 10)); }

std::string switch_position() {
  std::string word;
  std::ifstream(setting("FAULTY_SWITCH")) >> word;
  return word;
}

int fail_with(int error) {
  errno = error;
  return -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" ssize_t pread64(int descriptor, void* into, size_t count, off64_t offset) {
  static const auto real = reinterpret_cast<decltype(&pread64)>(dlsym(RTLD_NEXT, "pread64"));
  static const long every = std::strtol(setting("FAULTY_EVERY").c_str(), nullptr, 10);
  static std::atomic<int> calls = 0;
  if (!is_faulty(descriptor)) return real(descriptor, into, count, offset);
  delay();
  while (switch_position() == "hang") usleep(10'000);
  if (switch_position() == "fail") return fail_with(EIO);

  // pread leaves a descriptor's position alone, so that can mark it as stale.
  if (lseek(descriptor, 0, SEEK_CUR) != 0) return fail_with(ESTALE);
  if (const int call = ++calls; every > 0 && call % every == 0) {
    const int kind = call / every % 4;
    if (kind == 0) lseek(descriptor, 1, SEEK_SET);
    if (kind < 2) return fail_with(kind == 0 ? ESTALE : EIO);
    count = kind == 2 ? (count + 1) / 2 : 0;
  }
  if (const std::string log = setting("FAULTY_LOG"); !log.empty()) {
    std::ofstream(log, std::ios::app)
        << std::to_string(getpid()) + " " + std::to_string(count) + "\n";
  }
  return real(descriptor, into, count, offset);
}

extern "C" int stat64(const char* path, struct stat64* status) noexcept {
  if (is_faulty(path)) delay();
  return fstatat64(AT_FDCWD, path, status, 0);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
