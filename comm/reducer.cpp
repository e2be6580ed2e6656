#include "comm/reducer.h"

namespace trainerd {
namespace {

class LoneReducer final : public Reducer {
 public:
  void start(const Sum& /*bucket*/) override {}
  void join() override {}
  void abort() noexcept override {}
  bool is_recordable() const override { return true; }
};

class HostReducer final : public Reducer {
 public:
  explicit HostReducer(Exchange& exchange) : exchange_(exchange) {}

  void start(const Sum& bucket) override { last_ = exchange_.start(bucket); }
  void join() override { exchange_.wait(last_); }
  void abort() noexcept override { exchange_.abort(); }
  bool is_recordable() const override { return false; }

 private:
  Exchange& exchange_;
  Exchange::Ticket last_ = 0;
};

}  // namespace

std::unique_ptr<Reducer> make_lone_reducer() { return std::make_unique<LoneReducer>(); }

std::unique_ptr<Reducer> make_host_reducer(Exchange& exchange) {
  return std::make_unique<HostReducer>(exchange);
}

}  // namespace trainerd
