#include "comm/rpc/blocking_channel.h"

#include "comm/rpc/connect.h"

namespace trainerd::inline comm {
namespace {

struct HeaderReader final : Receiver {
  std::span<std::byte> on_header(std::string_view text, Index /*payload_bytes*/) override {
    header = text;
    return {};
  }
  bool on_payload() override {
    result.set_value(std::move(header));
    return false;
  }
  void on_closed(const std::string& reason) override { result.set_value(Failure("{}", reason)); }

  std::string header;
  std::promise<std::variant<std::string, Failure>> result;
};

}  // namespace

std::optional<std::string> BlockingChannel::next_header(double seconds) {
  if (!awaited_.valid()) {
    const auto reader = std::make_shared<HeaderReader>();
    awaited_ = reader->result.get_future();
    channel_->read_into(reader);
  }
  if (awaited_.wait_for(std::chrono::duration<double>(seconds)) != std::future_status::ready)
    return std::nullopt;
  if (const auto* loss = std::get_if<Failure>(&awaited_.get())) throw Failure("{}", loss->what());
  return std::get<std::string>(std::exchange(awaited_, {}).get());
}

BlockingChannel dial(Network& network, const Callee& callee, double seconds) {
  const auto done = std::make_shared<std::promise<DialResult>>();
  std::future<DialResult> outcome = done->get_future();
  connect_async(network, callee.addresses, derive_keys(callee.keyring.tokens(), {callee.purpose}),
                seconds, [done](const DialResult& result) { done->set_value(result); });
  const DialResult result = outcome.get();
  if (result.channel) return BlockingChannel(result.channel);
  throw Failure("{}", result.error);
}

Keys keys_for(const Keyring& keyring, const std::vector<std::string>& purposes) {
  return [=] { return derive_keys(keyring.tokens(), purposes); };
}

}  // namespace trainerd::inline comm
