#include "daemon/worker/staged_reducer.h"

#include <functional>
#include <vector>

namespace trainerd {
namespace {

class StagedReducer final : public Reducer {
 public:
  StagedReducer(const Device& device, Exchange& exchange) : device_(device), exchange_(exchange) {}

  void start(const Sum& bucket) override {
    std::visit([&](auto values) { stage(values); }, bucket.values);
  }

  void join() override {
    exchange_.wait(last_);
    for (std::size_t i = 0; i < started_; ++i) {
      device_.copy(stages_[i].host.as<std::byte>(), stages_[i].bucket);
    }
    started_ = 0;
  }

  void abort() noexcept override {
    if (std::exchange(started_, 0) > 0) exchange_.abort();
  }
  bool is_recordable() const override { return false; }

 private:
  struct Stage {
    std::span<std::byte> bucket;
    Pages host;
  };

  // Every step has the same buckets, so the first makes all the stages.
  template <class T>
  void stage(std::span<T> bucket) {
    if (started_ == stages_.size()) {
      stages_.push_back(
          {std::as_writable_bytes(bucket), device_.allocate_pinned(bucket.size_bytes())});
    }
    const std::span<T> host = stages_[started_++].host.template as<T>();
    device_.copy(bucket, host);
    device_.finish();
    last_ = exchange_.start(Sum{host});
  }

  const Device& device_;
  Exchange& exchange_;
  std::vector<Stage> stages_;
  std::size_t started_ = 0;
  Exchange::Ticket last_ = 0;
};

}  // namespace

std::unique_ptr<Reducer> make_staged_reducer(const Device& device, Exchange& exchange) {
  return std::make_unique<StagedReducer>(device, exchange);
}

}  // namespace trainerd
