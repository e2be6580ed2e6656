#include "base/console.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <deque>
#include <thread>

#include "base/stopwatch.h"
#include "base/thread_pool.h"

namespace trainerd {
namespace {

class BackgroundPrinter {
 public:
  void print(int stream, std::string_view text) {
    constexpr Index kMaxBytes = 16 << 20;
    const std::lock_guard lock(mutex_);
    for (; bytes_ > kMaxBytes; waiting_.pop_front()) {
      bytes_ -= std::ssize(waiting_.front().second);
      dropped_bytes_ += std::ssize(waiting_.front().second);
    }
    waiting_.emplace_back(stream, text);
    bytes_ += std::ssize(text);
    if (is_busy_) return;
    std::ignore = thread_.start([this] { write_all(); });
    is_busy_ = true;
  }

  bool is_busy() const { return is_busy_; }
  Index writes() const { return writes_; }

 private:
  void write_all() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      const auto [stream, text] = std::move(waiting_.front());
      waiting_.pop_front();
      bytes_ -= std::ssize(text);
      const Index dropped = std::exchange(dropped_bytes_, 0);
      lock.unlock();
      if (dropped > 0) {
        write_whole(stream, fmt::format("trainerd: {} of output were not read in time\n",
                                        format_bytes(dropped)));
      }
      write_whole(stream, text);
      lock.lock();
    }
    is_busy_ = false;
  }

  // Another program may have made a shared terminal or pipe non-blocking.
  void write_whole(int stream, std::string_view text) {
    while (!text.empty()) {
      const ssize_t count = write(stream, text.data(), text.size());
      if (count < 0 && errno != EAGAIN && errno != EINTR) return;
      pollfd writable{stream, POLLOUT, 0};
      if (count < 0) poll(&writable, 1, -1);
      text.remove_prefix(std::max<ssize_t>(count, 0));
      ++writes_;
    }
  }

  std::mutex mutex_;
  std::deque<std::pair<int, std::string>> waiting_;
  Index bytes_ = 0;
  Index dropped_bytes_ = 0;
  std::atomic<bool> is_busy_ = false;
  std::atomic<Index> writes_ = 0;
  ThreadPool thread_{1};
};

// The printers are never destroyed, because their threads may be blocked when the program ends.
std::atomic<BackgroundPrinter*> output_printer = nullptr;
std::atomic<BackgroundPrinter*> log_printer = nullptr;

void print_with(BackgroundPrinter* printer, std::FILE* stream, std::string_view text) {
  if (printer != nullptr) return printer->print(fileno(stream), text);
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace

void print_verbatim(std::string_view text) { print_with(output_printer, stdout, text); }
void print_to_log(std::string_view text) { print_with(log_printer, stderr, text); }

// The stand-in is read-only, so that writes fail just as they would on the closed stream.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void print_in_background() {
  if (output_printer != nullptr) return;
  struct stat output {};
  struct stat log {};
  // Streams that lead to one place share a printer, which keeps their lines in order.
  const bool is_one_place = fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &log) == 0 &&
                            output.st_dev == log.st_dev && output.st_ino == log.st_ino;
  // The threads start now, so that printing still works once the system refuses more threads.
  const auto started = [](int stream) {
    auto printer = std::make_unique<BackgroundPrinter>();
    printer->print(stream, "");
    return printer.release();
  };
  output_printer = started(STDOUT_FILENO);
  log_printer = is_one_place ? output_printer.load() : started(STDERR_FILENO);
}

bool await_printing(const std::function<double()>& patience) {
  Stopwatch stalled;
  for (const BackgroundPrinter* printer : {log_printer.load(), output_printer.load()}) {
    for (Index writes = -1; printer != nullptr && printer->is_busy();) {
      const Index now = printer->writes();
      if (std::exchange(writes, now) != now) stalled.lap();
      if (stalled.seconds() > patience()) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return true;
}

}  // namespace trainerd
