#include "comm/reducer.h"

namespace trainerd::inline comm {
namespace {

class SingleWorkerReducer final : public Reducer {
 public:
  void start(const AllReduce& /*bucket*/) override {}
  void join() override {}
  void abort() noexcept override {}
  bool is_capturable() const override { return true; }
};

class HostReducer final : public Reducer {
 public:
  explicit HostReducer(Exchange& exchange) : exchange_(exchange) {}

  void start(const AllReduce& bucket) override { last_ = exchange_.start(bucket); }
  void join() override { exchange_.wait(last_); }
  void abort() noexcept override { exchange_.abort(); }
  bool is_capturable() const override { return false; }

 private:
  Exchange& exchange_;
  Exchange::Ticket last_ = 0;
};

}  // namespace

std::unique_ptr<Reducer> make_single_worker_reducer() {
  return std::make_unique<SingleWorkerReducer>();
}

std::unique_ptr<Reducer> make_host_reducer(Exchange& exchange) {
  return std::make_unique<HostReducer>(exchange);
}

}  // namespace trainerd::inline comm
