#include "tests/gpu/emulator/emulator.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace trainerd::inline kernels::cuda {
alignas(16) float shared_floats[48 * 1024 / sizeof(float)];
}

namespace emulator {
namespace {

using trainerd::cuda::shared_floats;

constexpr unsigned kWarp = 32;

// Stacks are switched with the compiler's own setjmp. swapcontext makes a system call each time,
// which would take longer than the kernels do. AddressSanitizer must not see these jumps, because
// it would take them for the unwinding of one stack.
using Continuation = std::array<void*, 5>;

// Without noipa, GCC assumes that a switch changes only the registers and memory that it names.
#if __has_cpp_attribute(gnu::noipa)
#define STACK_SWITCH [[gnu::noipa, gnu::no_sanitize_address]]
#else
#define STACK_SWITCH [[gnu::noinline, gnu::no_sanitize_address]]
#endif

STACK_SWITCH void jump_to(Continuation& to) { __builtin_longjmp(to.data(), 1); }
STACK_SWITCH void switch_stacks(Continuation& from, Continuation& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}
STACK_SWITCH void start_stack(Continuation& from, const ucontext_t& to) {
  if (__builtin_setjmp(from.data()) == 0) setcontext(&to);
}

// A stack that runs one thread after another, until one of them has to wait.
struct Fiber {
  std::vector<char> stack = std::vector<char>(64 << 10);
  Continuation context{};
  unsigned thread = 0;
  const char* barrier = nullptr;  // What it waits at: this, or else a shuffle.
  int distance = 0;
  std::uint32_t value = 0;
};

class Block {
 public:
  std::string run(unsigned threads, const std::function<void()>& body) {
    body_ = &body;
    threads_ = threads;
    started_ = 0;
    fault_.clear();
    while (started_ < threads_) idle_.empty() ? start_fiber() : resume(take_idle_fiber());
    while (!waiting_.empty() && fault_.empty()) {
      for (Fiber* fiber : released()) resume(fiber);
    }
    waiting_.clear();  // After a fault, their stacks are given up.
    return fault_;
  }

  std::uint32_t wait(const char* barrier, std::uint32_t value, int distance) {
    Fiber* fiber = current_;
    fiber->barrier = barrier;
    fiber->value = value;
    fiber->distance = distance;
    waiting_.push_back(fiber);
    switch_stacks(fiber->context, scheduler_);
    enter(fiber->thread);
    return fiber->value;
  }

  void fail(const char* fault) { fault_ = fault; }

  static Block& instance() {
    static Block block;
    return block;
  }

 private:
  static void serve() {
    Block& block = instance();
    for (Fiber* fiber = block.current_;; switch_stacks(fiber->context, block.scheduler_)) {
      while (block.started_ < block.threads_) {
        const unsigned turn = block.started_++;
        fiber->thread = options().last_thread_first ? block.threads_ - 1 - turn : turn;
        enter(fiber->thread);
        (*block.body_)();
      }
      block.idle_.push_back(fiber);
    }
  }

  static void enter(unsigned thread) { threadIdx = {thread % blockDim.x, thread / blockDim.x, 0}; }

  void start_fiber() {
    current_ = &fibers_.emplace_back();
    ucontext_t start{};
    getcontext(&start);
    start.uc_stack = {current_->stack.data(), 0, current_->stack.size()};
    makecontext(&start, serve, 0);
    start_stack(scheduler_, start);
  }

  Fiber* take_idle_fiber() {
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void resume(Fiber* fiber) {
    current_ = fiber;
    switch_stacks(scheduler_, fiber->context);
  }

  // Shuffles first. A barrier opens only when the whole block is at it.
  std::vector<Fiber*> released() {
    const auto shuffling = std::stable_partition(
        waiting_.begin(), waiting_.end(), [](const Fiber* f) { return f->barrier != nullptr; });
    if (shuffling != waiting_.end()) {
      std::vector<Fiber*> fibers(shuffling, waiting_.end());
      waiting_.erase(shuffling, waiting_.end());
      return exchange_values(fibers) ? fibers : std::vector<Fiber*>();
    }
    const auto is_elsewhere = [&](const Fiber* f) { return f->barrier != waiting_[0]->barrier; };
    if (waiting_.size() == threads_ && std::ranges::none_of(waiting_, is_elsewhere)) {
      return std::exchange(waiting_, {});
    }
    fail("not all threads of a block reach a barrier");
    return {};
  }

  bool exchange_values(const std::vector<Fiber*>& fibers) {
    std::vector<std::uint32_t> values(threads_);
    std::vector<unsigned> present(threads_ / kWarp + 1);
    for (const Fiber* fiber : fibers) {
      values[fiber->thread] = fiber->value;
      ++present[fiber->thread / kWarp];
    }
    for (Fiber* fiber : fibers) {
      if (present[fiber->thread / kWarp] != kWarp) {
        fail("not all threads of a warp reach a shuffle");
        return false;
      }
      fiber->value = values[fiber->thread ^ fiber->distance];
    }
    return true;
  }

  const std::function<void()>* body_ = nullptr;
  unsigned threads_ = 0;
  unsigned started_ = 0;
  std::string fault_;
  Continuation scheduler_{};
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
  std::vector<Fiber*> waiting_;
  Fiber* current_ = nullptr;
};

}  // namespace

Options& options() {
  static Options options;
  return options;
}

std::set<std::string>& barrier_sites() {
  static std::set<std::string> sites;
  return sites;
}

std::string run(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  ASAN_POISON_MEMORY_REGION(shared_floats, sizeof shared_floats);
  ASAN_UNPOISON_MEMORY_REGION(shared_floats, config.dynamicSmemBytes);
  const unsigned blocks = gridDim.x * gridDim.y;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    const unsigned block = options().last_thread_first ? blocks - 1 - turn : turn;
    blockIdx = {block % gridDim.x, block / gridDim.x, 0};
    std::memset(shared_floats, 0xFF, config.dynamicSmemBytes);
    std::string fault = Block::instance().run(blockDim.x * blockDim.y, thread);
    if (!fault.empty()) return fault;
  }
  return {};
}

void barrier(const char* site) {
  if (threadIdx.x + threadIdx.y == 0) barrier_sites().emplace(site);
  if (options().missing_barrier != site) Block::instance().wait(site, 0, 0);
}

std::uint32_t shuffle_xor(unsigned mask, std::uint32_t value, int distance) {
  if (mask != ~0U) Block::instance().fail("only whole warps can shuffle here");
  return Block::instance().wait(nullptr, value, distance);
}

}  // namespace emulator
