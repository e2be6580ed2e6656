#include "comm/rpc/line.h"

#include <future>

#include "base/text.h"

namespace trainerd {

class Line::Letter final : public Receiver {
 public:
  std::span<std::byte> begin(std::string_view text, Index /*payload_bytes*/) override {
    header = text;
    return {};
  }
  bool end() override {
    arrival_.set_value();
    return false;
  }
  void lose(const std::string& reason) override {
    loss = reason;
    arrival_.set_value();
  }
  bool arrives_within(double seconds) const {
    return arrived_.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready;
  }

  std::string header;
  std::optional<std::string> loss;

 private:
  std::promise<void> arrival_;
  std::future<void> arrived_ = arrival_.get_future();
};

Line& Line::operator=(Line&& other) noexcept {
  std::swap(channel_, other.channel_);
  std::swap(awaited_, other.awaited_);
  return *this;
}

Line::~Line() {
  if (channel_) channel_->close();
}

std::optional<std::string> Line::next_header(double seconds) {
  if (!awaited_) channel_->read_into(awaited_ = std::make_shared<Letter>());
  if (!awaited_->arrives_within(seconds)) return std::nullopt;
  if (awaited_->loss) throw Failure("{}", *awaited_->loss);
  return std::move(std::exchange(awaited_, nullptr)->header);
}

Line dial(Network& network, const Callee& callee, double seconds) {
  constexpr double kHandshakeSeconds = 5;
  constexpr std::size_t kMostNamed = 3;
  std::vector<std::string> faults;
  bool was_refused = false;
  for (const Address& address : callee.addresses) {
    try {
      for (const std::string& token : callee.keyring.tokens()) {
        try {
          return Line(network.secure(connect_to(address, seconds), key_for(token, callee.purpose),
                                     kHandshakeSeconds));
        } catch (const WrongKey&) {
          continue;
        }
      }
      was_refused = true;
      faults.insert(faults.begin(), address.text() + " refuses our token");
    } catch (const Failure& failure) {
      faults.push_back(fmt::format("{}: {}", address.text(), failure.what()));
    }
  }
  faults.resize(std::min(faults.size(), kMostNamed));
  if (was_refused) throw Refused("{}", join(faults, "; "));
  throw Failure("{}", faults.empty() ? "it has no address" : join(faults, "; "));
}

Keys keys_for(Keyring keyring, std::vector<std::string> purposes) {
  return [keyring = std::move(keyring), purposes = std::move(purposes)] {
    std::vector<std::string> keys;
    for (const std::string& token : keyring.tokens()) {
      for (const std::string& purpose : purposes) keys.push_back(key_for(token, purpose));
    }
    return keys;
  };
}

}  // namespace trainerd
