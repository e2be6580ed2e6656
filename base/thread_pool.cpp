#include "base/thread_pool.h"

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/index.h"

namespace trainerd {

struct ThreadPool::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  std::vector<std::thread> threads;
  Index busy = 0;
  bool is_closed = false;

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_closed || !tasks.empty(); });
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
  queue_->tasks.push_back(std::move(task));
  const Index wanted = std::min<Index>(queue_->busy + std::ssize(queue_->tasks), max_threads_);
  try {
    if (std::ssize(queue_->threads) < wanted)
      queue_->threads.emplace_back([queue = queue_] { queue->serve(); });
  } catch (const std::system_error&) {
    // Under a limit on threads, the pool makes do with those that it has.
    if (queue_->threads.empty()) {
      queue_->tasks.pop_back();
      throw;
    }
  }
  queue_->changed.notify_one();
}

}  // namespace trainerd
