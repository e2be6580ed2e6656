#include "comm/rpc/call.h"

#include <cerrno>
#include <system_error>

#include "base/text.h"

namespace trainerd {
namespace {

constexpr double kHeadStartSeconds = 0.25;
constexpr std::size_t kMostNamed = 3;

class Call final : public Channel, public std::enable_shared_from_this<Call> {
 public:
  Call(Network& network, std::vector<Address> addresses, std::vector<std::string> keys,
       std::function<void(const CallFault&)> on_fault)
      : network_(network),
        addresses_(std::move(addresses)),
        keys_(std::move(keys)),
        on_fault_(std::move(on_fault)) {}

  void try_next() {
    if (is_over_ || line_) return;
    if (faults_.size() == addresses_.size()) return fail();
    if (tried_ == addresses_.size()) return;
    try_key(addresses_[tried_], 0);
    if (++tried_ == addresses_.size()) return;
    network_.after(kHeadStartSeconds, [self = shared_from_this(), tried = tried_] {
      if (self->tried_ == tried) self->try_next();
    });
  }

  void send(std::string header, Payload payload) override {
    if (line_) return line_->send(std::move(header), std::move(payload));
    if (!is_over_) waiting_.emplace_back(std::move(header), std::move(payload));
  }
  void read_into(std::shared_ptr<Receiver> receiver) override {
    if (line_) return line_->read_into(std::move(receiver));
    receiver_ = std::move(receiver);
  }
  void close() override { line_ ? line_->close() : cut(); }
  void cut() override {
    is_over_ = true;
    waiting_.clear();
    receiver_ = nullptr;
    if (line_) line_->cut();
  }
  Address far_end() const override { return line_ ? line_->far_end() : Address(); }

 private:
  void try_key(const Address& address, std::size_t key) {
    if (key == keys_.size()) {
      fault_.is_wrong_key = true;
      faults_.insert(faults_.begin(), address.text() + " refuses our token");
      return network_.post([self = shared_from_this()] { self->try_next(); });
    }
    network_.dial(address, keys_[key], [=, self = shared_from_this()](const Dialed& dialed) {
      self->hear(address, key, dialed);
    });
  }

  void hear(const Address& address, std::size_t key, const Dialed& dialed) {
    if (is_over_ || line_) return dialed.channel ? dialed.channel->cut() : void();
    if (dialed.is_wrong_key) return try_key(address, key + 1);
    if (!dialed.channel) {
      faults_.push_back(fmt::format("{}: {}", address.text(), dialed.fault));
      closed_ += dialed.fault == std::generic_category().message(ECONNREFUSED) ? 1 : 0;
      return try_next();
    }
    line_ = dialed.channel;
    for (auto& [header, payload] : std::exchange(waiting_, {})) line_->send(header, payload);
    if (receiver_) line_->read_into(std::exchange(receiver_, nullptr));
  }

  void fail() {
    fault_.is_closed = closed_ > 0 && closed_ == faults_.size();
    faults_.resize(std::min(faults_.size(), kMostNamed));
    fault_.text = faults_.empty() ? "it has no address" : join(faults_, "; ");
    const std::shared_ptr<Receiver> receiver = receiver_;
    cut();
    if (on_fault_) on_fault_(fault_);
    if (receiver) receiver->lose(fault_.text);
  }

  Network& network_;
  std::vector<Address> addresses_;
  std::vector<std::string> keys_;
  std::function<void(const CallFault&)> on_fault_;
  std::size_t tried_ = 0;
  std::size_t closed_ = 0;
  std::vector<std::string> faults_;
  CallFault fault_;
  bool is_over_ = false;

  SharedChannel line_;
  std::vector<std::pair<std::string, Payload>> waiting_;
  std::shared_ptr<Receiver> receiver_;
};

}  // namespace

SharedChannel call(Network& network, std::vector<Address> addresses, std::vector<std::string> keys,
                   std::function<void(const CallFault&)> on_fault) {
  auto made =
      std::make_shared<Call>(network, std::move(addresses), std::move(keys), std::move(on_fault));
  network.post([made] { made->try_next(); });
  return made;
}

}  // namespace trainerd
