#include "base/thread_pool.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "base/index.h"

namespace trainerd {

namespace {

constexpr std::chrono::milliseconds kShortageCheckPeriod(500);

// Once the system has refused a thread, every pool shrinks to one, so that all pools can have one.
std::atomic<bool> is_short_of_threads = false;

}  // namespace

struct ThreadPool::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  std::vector<std::thread> threads;
  Index busy = 0;
  bool is_closed = false;

  void serve(bool is_first) {
    std::unique_lock lock(mutex);
    const auto has_work = [&] { return is_closed || !tasks.empty(); };
    while (is_first || !is_short_of_threads) {
      if (is_first) changed.wait(lock, has_work);
      if (!changed.wait_for(lock, kShortageCheckPeriod, has_work)) continue;
      if (is_closed) return;
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
      --busy;
      if (is_closed) changed.notify_all();
    }
    changed.notify_all();  // A task may have been meant for this thread.
  }
};

ThreadPool::ThreadPool(int threads) : queue_(std::make_shared<Queue>()), max_threads_(threads) {}

ThreadPool::~ThreadPool() {
  std::unique_lock lock(queue_->mutex);
  queue_->is_closed = true;
  queue_->tasks.clear();
  queue_->changed.notify_all();
  const bool is_idle =
      queue_->changed.wait_for(lock, std::chrono::seconds(1), [&] { return queue_->busy == 0; });
  lock.unlock();
  for (std::thread& thread : queue_->threads) is_idle ? thread.join() : thread.detach();
}

void ThreadPool::enqueue(std::function<void()> task) {
  const std::lock_guard lock(queue_->mutex);
  const bool is_first = queue_->threads.empty();
  const Index wanted = std::min<Index>(queue_->busy + std::ssize(queue_->tasks) + 1,
                                       is_short_of_threads ? 1 : max_threads_);
  for (int attempt = 0; std::ssize(queue_->threads) < wanted; ++attempt) {
    try {
      queue_->threads.emplace_back([queue = queue_, is_first] { queue->serve(is_first); });
      break;
    } catch (const std::system_error&) {
      is_short_of_threads = true;
      if (!is_first) break;
      if (attempt > 0) throw;
      std::this_thread::sleep_for(2 * kShortageCheckPeriod);
    }
  }
  queue_->tasks.push_back(std::move(task));
  queue_->changed.notify_one();
}

}  // namespace trainerd
