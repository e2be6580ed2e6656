// This file is linked into trainerd under ThreadSanitizer. GCC's OpenMP runtime is not
// instrumented, so the sanitizer cannot see that a parallel region begins after the code before it
// and ends before the code after it. The functions here stand in front of the runtime's and declare
// that order. Races between the threads of one region are still reported.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

namespace {

using Body = void (*)(void*);

template <class Function>
Function* in_runtime(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// A Region lives on the stack of the thread that starts a parallel region, for as long as it runs.
class Region {
 public:
  Region(Body body, void* data) : body_(body), data_(data) { __tsan_release(&start_); }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { __tsan_acquire(&end_); }

  static void run_on_this_thread(void* address) {
    auto* region = static_cast<Region*>(address);
    __tsan_acquire(&region->start_);
    region->body_(region->data_);
    __tsan_release(&region->end_);
  }

 private:
  Body body_;
  void* data_;
  long start_ = 0;  // Only the addresses of these two matter.
  long end_ = 0;
};

long barrier = 0;
long critical_section = 0;

}  // namespace

extern "C" {

void GOMP_parallel(Body body, void* data, unsigned threads, unsigned flags) {
  Region region(body, data);
  in_runtime<decltype(GOMP_parallel)>(__func__)(Region::run_on_this_thread, &region, threads,
                                                flags);
}

// This orders more than the barrier does, because all barriers share one address.
void GOMP_barrier() {
  __tsan_release(&barrier);
  in_runtime<void()>(__func__)();
  __tsan_acquire(&barrier);
}

void GOMP_critical_start() {
  in_runtime<void()>(__func__)();
  __tsan_acquire(&critical_section);
}

void GOMP_critical_end() {
  __tsan_release(&critical_section);
  in_runtime<void()>(__func__)();
}
}
