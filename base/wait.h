// This header waits for conditions that can only be polled, such as the state of a GPU stream.
#pragma once

#include <chrono>
#include <thread>

namespace trainerd {

// Polls until `is_done` returns true, or returns false at the timeout. It spins at first, and
// sleeps only once the wait is so long that waking late adds less than 1% to it.
template <class Condition>
[[nodiscard]] bool poll_until(std::chrono::duration<double> timeout, const Condition& is_done) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) return false;
    if (waited < 10ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 1000, 10ms));
    }
  }
  return true;
}

}  // namespace trainerd
