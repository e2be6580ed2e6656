#include "comm/mpi/exchange.h"

#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>

#include "base/log.h"
#include "comm/mpi/heartbeats.h"
#include "comm/mpi/steps.h"

namespace trainerd::inline comm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr double kBlameSeconds = 2;

std::chrono::nanoseconds thread_cpu_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// A Pacer slows a polling loop, sleeping longer the longer no data has moved. MPI's own waits spin,
// and would take a core from the backward pass or from the very rank that they wait for.
class Pacer {
 public:
  // Call this after each poll. `is_awaited` says that this rank has nothing else to do.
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

// A background thread takes the collectives from a queue and runs them one at a time.
class MpiExchange final : public Exchange {
 public:
  explicit MpiExchange(const Path& prefix) : mpi_(prefix), thread_([this] { serve(); }) {}

  ~MpiExchange() override {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    if (!queue_.empty()) fail({ExitStatus::failed, "the exchange was closed"});
    changed_.notify_all();
    lock.unlock();
    thread_.join();
    try {
      if (!aborted_) mpi_.finalize();
    } catch (const Failure& failure) {
      log_warning(failure.what());
    }
  }

  int rank() const override { return mpi_.rank(); }
  int size() const override { return mpi_.size(); }
  void set_timeout(Seconds timeout) override { timeout_ = timeout.count(); }
  void set_peer_timeout(Seconds timeout) override { peer_timeout_ = timeout.count(); }
  void abort() noexcept override { stop("the exchange was aborted"); }
  bool is_interrupted() override { return aborted_; }
  void check() override {
    if (aborted_) give_up("");
  }

  Ticket start(const Collective& collective) override {
    const std::lock_guard lock(mutex_);
    queue_.push_back(collective);
    changed_.notify_all();
    return finished_ + std::ssize(queue_);
  }

  void wait(Ticket ticket) override {
    std::unique_lock lock(mutex_);
    is_awaited_ = true;
    // The timeout restarts whenever a collective finishes, because a long queue is not a silent
    // peer. The heartbeats get a little extra time, because they can name the rank at fault.
    const Seconds timeout(timeout_ + (peer_timeout_ > 0 ? kBlameSeconds : 0));
    for (Ticket seen = -1; finished_ < ticket && finished_ != seen;) {
      seen = finished_;
      activity.set_waiting(true);
      changed_.wait_for(lock, timeout, [&] { return finished_ != seen || aborted_; });
    }
    activity.set_waiting(false);
    is_awaited_ = false;
    if (finished_ >= ticket) return;
    lock.unlock();
    give_up(
        fmt::format("the other ranks have not answered for {} s. One may be dead or frozen. If it "
                    "is only slow, raise --exchange_timeout_secs",
                    timeout_.load()));
  }

 private:
  [[noreturn]] void give_up(const std::string& reason) {
    stop(reason);
    throw PeerFailure(ending_);
  }

  // The caller must hold `mutex_`.
  void fail(const Ending& ending) {
    if (!aborted_) ending_ = ending;
    aborted_ = true;
    changed_.notify_all();
  }

  // Returns once the background thread no longer uses any buffer.
  void stop(const std::string& reason) {
    std::unique_lock lock(mutex_);
    fail({ExitStatus::failed, reason});
    changed_.wait(lock, [&] { return !is_serving_; });
  }

  void serve() {
    try {
      while (!aborted_ && serve_next()) poll_heartbeats();
      if (!aborted_) heartbeats_.close("");
      for (; !aborted_ && !heartbeats_.have_all_closed(); poll_heartbeats())
        std::this_thread::sleep_for(2ms);
    } catch (const std::exception& error) {
      const std::lock_guard lock(mutex_);
      fail({ExitStatus::failed, error.what()});
    }
    const std::lock_guard lock(mutex_);
    is_serving_ = false;
    changed_.notify_all();
  }

  // Returns false once no more collectives will come.
  bool serve_next() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, 50ms, [&] { return aborted_ || is_closing_ || !queue_.empty(); });
    if (aborted_ || queue_.empty()) return !is_closing_;
    const Collective collective = queue_.front();
    lock.unlock();
    for (const MpiSteps::Step& step : steps_.of(collective)) {
      Pacer pacer;
      for (OpenMpi::Request request : aborted_ ? MpiSteps::Requests() : step()) {
        for (; !aborted_ && !mpi_.is_finished(request); poll_heartbeats()) pacer.pause(is_awaited_);
      }
    }
    lock.lock();
    if (aborted_) return false;
    queue_.pop_front();
    ++finished_;
    changed_.notify_all();
    return true;
  }

  void poll_heartbeats() {
    std::optional<Ending> ending = heartbeats_.poll(peer_timeout_, timeout_);
    if (!ending) return;
    // The reason is printed before any peer hears of it, because mpirun kills this rank as soon as
    // a peer has exited.
    const bool is_own_finding = ending->printed_by == Ending::Printer::nobody;
    if (is_own_finding) {
      log_error(ending->reason);
      ending->printed_by = Ending::Printer::this_process;
    }
    // Not every launcher ends the other ranks.
    if (is_own_finding || rank() == 0) heartbeats_.close(ending->reason);
    const std::lock_guard lock(mutex_);
    fail(*ending);
  }

  OpenMpi mpi_;
  MpiSteps steps_{mpi_};
  MpiHeartbeats heartbeats_{mpi_, activity};
  std::atomic<double> timeout_ = 1800;
  std::atomic<double> peer_timeout_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Collective> queue_;
  Ticket finished_ = 0;
  bool is_closing_ = false;
  bool is_serving_ = true;
  Ending ending_{};  // This does not change after an abort.
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> is_awaited_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Exchange> make_mpi_exchange(const Path& prefix) {
  return std::make_unique<MpiExchange>(prefix);
}

}  // namespace trainerd::inline comm
