// A ThreadPool runs tasks in the order given. A thread that is stuck on a hung mount cannot be
// joined, so the destructor may detach it. A task must therefore own its data, or be waited for.
#pragma once

#include <functional>
#include <future>
#include <memory>

namespace trainerd {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  // Drops the tasks that have not started, and waits up to a second for the others.
  ~ThreadPool();

  template <class Task>
  auto start(Task task) {
    auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    enqueue([packaged] { (*packaged)(); });
    return packaged->get_future();
  }

 private:
  struct Queue;

  void enqueue(std::function<void()> task);

  std::shared_ptr<Queue> queue_;
  int max_threads_;
};

template <class Future>
bool is_ready(const Future& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace trainerd
