#include <poll.h>

#include <future>

#include "base/checksum.h"
#include "base/child.h"
#include "comm/rpc/frame.h"
#include "comm/rpc/line.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr double kPatience = 60;

class Catcher final : public Receiver {
 public:
  std::span<std::byte> begin(std::string_view /*header*/, Index bytes) override {
    payload_.resize(bytes);
    return std::as_writable_bytes(std::span(payload_));
  }
  bool end() override {
    caught.set_value(payload_);
    return false;
  }
  void lose(const std::string& reason) override { caught.set_value(reason); }

  std::promise<std::string> caught;

 private:
  std::string payload_;
};

struct Host {
  explicit Host(bool encrypts = true) : network(encrypts) {
    Descriptor socket = listen_on("127.0.0.1", {});
    address = own_end_of(socket.number());
    listener = network.listen(std::move(socket), keys_for({"token"}, {"test"}));
  }

  std::future<std::string> catch_next() const {
    const auto catcher = std::make_shared<Catcher>();
    std::future<std::string> caught = catcher->caught.get_future();
    listener->accept(kPatience)->read_into(catcher);
    return caught;
  }

  Network network;
  Address address;
  std::unique_ptr<Listener> listener;
};

// Passes bytes both ways until `near` ends, and returns those that came from it.
std::string tap(const Descriptor& near, const Descriptor& far) {
  const auto pass = [](const std::string& bytes, const Descriptor& to) {
    for (std::size_t done = 0; done < bytes.size();) {
      done += std::max<ssize_t>(write(to.number(), &bytes[done], bytes.size() - done), 0);
    }
  };
  std::string seen;
  while (const std::optional<std::string> bytes = read_some(near, 0.001)) {
    pass(*bytes, far);
    seen += *bytes;
    pass(read_some(far, 0).value_or(""), near);
  }
  return seen;
}

}  // namespace

TEST_CASE("payloads are sealed unless that is switched off and headers always are") {
  const std::string payload(100'000, 'p');
  for (const bool encrypts : {true, false}) {
    Host host(encrypts);
    std::pair<Descriptor, Descriptor> ends = socket_pair();
    const Descriptor far = connect_to(host.address, kPatience);
    std::future<std::string> seen = std::async([&] { return tap(ends.second, far); });
    const SharedChannel channel =
        host.network.secure(std::move(ends.first), key_for("token", "test"), kPatience);
    channel->send("a telling header", {bytes_of(payload)});
    CHECK(host.catch_next().get() == payload);
    channel->close();
    const std::string wire = seen.get();
    CHECK((wire.find(payload.substr(0, 64)) == std::string::npos) == encrypts);
    CHECK(wire.find("a telling header") == std::string::npos);
  }
}

TEST_CASE("a key serves one token and one purpose") {
  Host host;
  CHECK_THROWS_AS(dial(host.network, {{host.address}, {"other"}, "test"}, kPatience), Refused);
  CHECK_THROWS_AS(dial(host.network, {{host.address}, {"token"}, "other"}, kPatience), Refused);
  CHECK(host.listener->accept(0) == nullptr);
  const Line line = dial(host.network, {{host.address}, {"token"}, "test"}, kPatience);
  CHECK(host.listener->accept(kPatience) != nullptr);
}

TEST_CASE("an oversized frame from a proven peer is dropped unread") {
  Host host;
  const Descriptor socket = connect_to(host.address, kPatience);
  Tls tls(socket.number(), Tls::Side::client, keys_for({"token"}, {"test"}));
  while (tls.shake_hands() != Tls::Wait::none) poll(nullptr, 0, 1);
  const std::string prefix = FramePrefix{8, Index{1} << 30}.bytes();
  std::span<const std::byte> bytes = bytes_of(prefix);
  tls.write(bytes);
  CHECK_SAYS(host.catch_next().get(), "past the limit");
}

TEST_CASE("addresses and port ranges read as people write them") {
  CHECK(text_of(parse_addresses(" a:1, [fd00::1]:65535,")) == "a:1,[fd00::1]:65535");
  for (const char* bad : {"a", ":1", "a:0", "a:65536", "fd00::1:22", "grpc://a:1"}) {
    CHECK_THROWS_AS(Address::parse(bad), BadInput);
  }
  CHECK(PortRange::parse("7").last == 7);
  CHECK(PortRange::parse("7-9").last == 9);
}

}  // namespace trainerd
