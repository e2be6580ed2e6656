#pragma once

#include <functional>
#include <future>
#include <memory>

namespace trainerd {

// Threads that take tasks in the order given. A thread that is stuck in a hung mount cannot be
// joined, so the crew may leave it behind: a task must own all that it touches, or be waited for.
class Crew {
 public:
  explicit Crew(int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  // Drops the tasks that have not begun.
  ~Crew();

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
  int most_threads_;
};

template <class Future>
bool is_ready(const Future& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace trainerd
