#include "comm/mpi_exchange.h"

#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "comm/open_mpi.h"

namespace trainerd {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::chrono::nanoseconds thread_cpu_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// Paces a polling loop. MPI's own waits spin, and would take a core from the backward pass or from
// the very rank that they wait for. So the longer nothing has moved, the longer this sleeps.
class Pacer {
 public:
  // Call after each poll. `is_awaited` says that this rank has nothing else to do.
  void pause(bool is_awaited) {
    const bool moved_data = thread_cpu_time() - cpu_time_ > kIdlePollCost;
    if (moved_data) last_move_ = Clock::now();
    const Clock::duration idle = Clock::now() - last_move_;
    if (idle > (is_awaited ? 300us : 30us)) {
      std::this_thread::sleep_for(std::clamp<Clock::duration>(idle / 8, 50us, 1ms));
    } else if (!moved_data && is_awaited) {
      std::this_thread::yield();
    }
    cpu_time_ = thread_cpu_time();
  }

 private:
  static constexpr auto kIdlePollCost = 15us;
  Clock::time_point last_move_ = Clock::now();
  std::chrono::nanoseconds cpu_time_ = thread_cpu_time();
};

// One thread takes the collectives from a queue and sees each one through.
class MpiExchange final : public Exchange {
 public:
  explicit MpiExchange(const Path& prefix) : mpi_(prefix), thread_([this] { serve(); }) {}
  MpiExchange(const MpiExchange&) = delete;
  MpiExchange& operator=(const MpiExchange&) = delete;

  ~MpiExchange() override {
    std::unique_lock lock(mutex_);
    const bool is_sound = !aborted_ && queue_.empty();
    lock.unlock();
    stop("the exchange was closed");
    thread_.join();
    try {
      if (is_sound) mpi_.finalize();
    } catch (const Failure& failure) {
      log_warning(failure.what());
    }
  }

  int rank() const override { return mpi_.rank(); }
  int size() const override { return mpi_.size(); }
  void set_timeout(Seconds timeout) override { timeout_ = timeout; }
  void abort() noexcept override { stop("the exchange was aborted"); }

  Ticket start(const Collective& collective) override {
    const std::lock_guard lock(mutex_);
    queue_.push_back(collective);
    changed_.notify_all();
    return finished_ + std::ssize(queue_);
  }

  void wait(Ticket ticket) override {
    std::unique_lock lock(mutex_);
    is_awaited_ = true;
    // The timeout counts from the last collective that finished: a long queue is not a silent peer.
    for (Ticket seen = -1; finished_ < ticket && finished_ != seen;) {
      seen = finished_;
      changed_.wait_for(lock, timeout_, [&] { return finished_ != seen || aborted_; });
    }
    is_awaited_ = false;
    if (finished_ >= ticket) return;
    lock.unlock();
    stop(
        fmt::format("the other ranks have not answered for {} s. One may be dead or frozen. If it "
                    "is only slow, raise --exchange_timeout_secs",
                    timeout_.count()));
    throw Failure("{}", reason_);
  }

 private:
  // Returns once the thread has let go of all buffers.
  void stop(const std::string& reason) {
    std::unique_lock lock(mutex_);
    if (!aborted_) reason_ = reason;
    aborted_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !is_serving_; });
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return aborted_ || !queue_.empty(); });
      if (aborted_) break;
      const Collective collective = queue_.front();
      lock.unlock();
      const std::string error = see_through(collective);
      lock.lock();
      if (!error.empty() && !aborted_.exchange(true)) reason_ = error;
      if (aborted_) break;
      queue_.pop_front();
      ++finished_;
      changed_.notify_all();
    }
    is_serving_ = false;
    changed_.notify_all();
  }

  // Returns the error, if there was one.
  std::string see_through(const Collective& collective) {
    try {
      OpenMpi::Request request = mpi_.start(collective);
      for (Pacer pacer; !aborted_ && !mpi_.is_finished(request);) pacer.pause(is_awaited_);
      return {};
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  OpenMpi mpi_;
  Seconds timeout_ = 30min;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Collective> queue_;
  Ticket finished_ = 0;
  bool is_serving_ = true;
  std::string reason_;  // Fixed once aborted.
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> is_awaited_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Exchange> make_mpi_exchange(const Path& prefix) {
  return std::make_unique<MpiExchange>(prefix);
}

}  // namespace trainerd
