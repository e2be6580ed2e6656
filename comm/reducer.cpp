#include "comm/reducer.h"

namespace trainerd {
namespace {

class HostReducer final : public Reducer {
 public:
  explicit HostReducer(Exchange& exchange) : exchange_(exchange) {}

  void start(const Sum& bucket) override { last_ = exchange_.start(bucket); }
  void join() override { exchange_.wait(last_); }
  void abort() noexcept override { exchange_.abort(); }
  bool is_recordable() const override { return exchange_.size() == 1; }

 private:
  Exchange& exchange_;
  Exchange::Ticket last_ = 0;
};

}  // namespace

std::unique_ptr<Reducer> make_host_reducer(Exchange& exchange) {
  return std::make_unique<HostReducer>(exchange);
}

}  // namespace trainerd
