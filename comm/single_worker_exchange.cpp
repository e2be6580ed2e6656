#include <algorithm>
#include <atomic>

#include "comm/exchange.h"

namespace trainerd::inline comm {
namespace {

class SingleWorkerExchange final : public Exchange {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }

  Ticket start(const Collective& collective) override {
    // The other collectives work in place, so a single worker already has their result.
    if (const auto* swap = std::get_if<AllToAll>(&collective)) {
      std::copy(swap->outgoing.begin(), swap->outgoing.end(), swap->incoming.begin());
    }
    return ++started_;
  }

  void wait(Ticket /*ticket*/) override {
    if (aborted_) throw Failure("the exchange was aborted");
  }
  void set_timeout(Seconds /*timeout*/) override {}
  void abort() noexcept override { aborted_ = true; }

 private:
  Ticket started_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

std::unique_ptr<Exchange> make_single_worker_exchange() {
  return std::make_unique<SingleWorkerExchange>();
}

}  // namespace trainerd::inline comm
