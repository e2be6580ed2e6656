#include "comm/rpc/connect.h"

#include "base/text.h"

namespace trainerd::inline comm {
namespace {

constexpr double kNextAddressSeconds = 0.25;
constexpr std::size_t kMaxNamed = 3;

class PendingChannel final : public Channel, public std::enable_shared_from_this<PendingChannel> {
 public:
  PendingChannel(Network& network, std::vector<Address> addresses, std::vector<std::string> keys,
                 double seconds, std::function<void(const DialResult&)> on_done)
      : network_(network),
        addresses_(std::move(addresses)),
        keys_(std::move(keys)),
        seconds_(seconds),
        on_done_(std::move(on_done)) {}

  void try_next() {
    if (is_closed_ || channel_) return;
    if (failures_.size() == addresses_.size()) return fail();
    if (tried_ == addresses_.size()) return;
    try_key(addresses_[tried_], 0);
    if (++tried_ == addresses_.size()) return;
    network_.after(kNextAddressSeconds, [self = shared_from_this(), tried = tried_] {
      if (self->tried_ == tried) self->try_next();
    });
  }

  void send(std::string header, Payload payload) override {
    if (channel_) return channel_->send(std::move(header), std::move(payload));
    if (!is_closed_) waiting_.emplace_back(std::move(header), std::move(payload));
  }
  void read_into(std::shared_ptr<Receiver> receiver) override {
    if (channel_) return channel_->read_into(std::move(receiver));
    receiver_ = std::move(receiver);
  }
  void close() override { channel_ ? channel_->close() : abort(); }
  void abort() override {
    is_closed_ = true;
    waiting_.clear();
    receiver_ = nullptr;
    if (channel_) channel_->abort();
  }
  Address far_end() const override { return channel_ ? channel_->far_end() : Address(); }

 private:
  void try_key(const Address& address, std::size_t key) {
    if (key == keys_.size()) {
      failure_.is_wrong_key = true;
      failures_.insert(failures_.begin(), address.text() + " refuses our token");
      return network_.post([self = shared_from_this()] { self->try_next(); });
    }
    network_.dial(address, keys_[key], seconds_,
                  std::bind_front(&PendingChannel::on_dialed, shared_from_this(), address, key));
  }

  void on_dialed(const Address& address, std::size_t key, const DialResult& result) {
    if (is_closed_ || channel_) return result.channel ? result.channel->abort() : void();
    if (result.is_wrong_key) return try_key(address, key + 1);
    if (!result.channel) {
      failures_.push_back(fmt::format("{}: {}", address.text(), result.error));
      refusals_ += result.is_refused ? 1 : 0;
      return try_next();
    }
    channel_ = result.channel;
    on_done_(result);
    for (auto& [header, payload] : std::exchange(waiting_, {})) channel_->send(header, payload);
    if (receiver_) channel_->read_into(std::exchange(receiver_, nullptr));
  }

  void fail() {
    failure_.is_refused = refusals_ > 0 && refusals_ == failures_.size();
    failures_.resize(std::min(failures_.size(), kMaxNamed));
    failure_.error = failures_.empty() ? "the peer has no address" : join(failures_, "; ");
    const std::shared_ptr<Receiver> receiver = receiver_;
    abort();
    on_done_(failure_);
    if (receiver) receiver->on_closed(failure_.error);
  }

  Network& network_;
  std::vector<Address> addresses_;
  std::vector<std::string> keys_;
  double seconds_;
  std::function<void(const DialResult&)> on_done_;
  std::size_t tried_ = 0;
  std::size_t refusals_ = 0;
  std::vector<std::string> failures_;
  DialResult failure_;
  bool is_closed_ = false;

  SharedChannel channel_;
  std::vector<std::pair<std::string, Payload>> waiting_;
  std::shared_ptr<Receiver> receiver_;
};

}  // namespace

SharedChannel connect_async(Network& network, std::vector<Address> addresses,
                            std::vector<std::string> keys, double seconds,
                            std::function<void(const DialResult&)> on_done) {
  auto made = std::make_shared<PendingChannel>(network, std::move(addresses), std::move(keys),
                                               seconds, std::move(on_done));
  network.post([made] { made->try_next(); });
  return made;
}

}  // namespace trainerd::inline comm
