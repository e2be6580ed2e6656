#include "daemon/train/gpu/communicator.h"

namespace trainerd::train {
namespace {

class StagedReducer final : public Reducer {
 public:
  StagedReducer(const Device& device, Exchange& exchange) : device_(device), exchange_(exchange) {}

  void start(const AllReduce& bucket) override {
    std::visit([&](auto values) { stage(values, bucket.travels_as_bf16); }, bucket.values);
  }

  void join() override {
    exchange_.wait(last_);
    for (std::size_t i = 0; i < started_; ++i) {
      device_.copy(stages_[i].host.as<std::byte>().first(stages_[i].bucket.size()),
                   stages_[i].bucket);
    }
    started_ = 0;
  }

  void abort() noexcept override {
    if (std::exchange(started_, 0) > 0) exchange_.abort();
  }
  bool is_capturable() const override { return false; }

 private:
  struct Stage {
    std::span<std::byte> bucket;
    Pages host;
  };

  // Steps mostly have the same buckets, so later steps reuse the first step's pinned buffers.
  template <class T>
  void stage(std::span<T> bucket, bool travels_as_bf16) {
    if (started_ == stages_.size()) stages_.push_back({{}, device_.allocate_pinned(0)});
    Stage& stage = stages_[started_++];
    stage.bucket = std::as_writable_bytes(bucket);
    if (stage.host.as<T>().size() < bucket.size()) {
      device_.finish();
      stage.host = device_.allocate_pinned(bucket.size_bytes());
    }
    const std::span<T> host = stage.host.as<T>().first(bucket.size());
    device_.copy(bucket, host);
    device_.finish();
    last_ = exchange_.start(AllReduce{host, travels_as_bf16});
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

}  // namespace trainerd::train
