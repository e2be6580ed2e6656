#include <netinet/in.h>
#include <poll.h>

#include <future>

#include "base/checksum.h"
#include "base/child.h"
#include "comm/rpc/blocking_channel.h"
#include "comm/rpc/frame.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr double kTimeout = 60;

template <class Work>
std::string failure_of(const Work& work) try {
  work();
  return "";
} catch (const Failure& failure) {
  return failure.what();
}

class Catcher final : public Receiver {
 public:
  std::span<std::byte> on_header(std::string_view /*header*/, Index bytes) override {
    payload_.resize(bytes);
    return std::as_writable_bytes(std::span(payload_));
  }
  bool on_payload() override {
    caught.set_value(payload_);
    return false;
  }
  void on_closed(const std::string& reason) override { caught.set_value(reason); }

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
    listener->accept(kTimeout)->read_into(catcher);
    return caught;
  }

  Network network;
  Address address;
  std::shared_ptr<Listener> listener;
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
    const Descriptor far = connect_to(host.address, kTimeout);
    std::future<std::string> seen = std::async([&] { return tap(ends.second, far); });
    const SharedChannel channel =
        host.network.secure(std::move(ends.first), key_for("token", "test"), kTimeout);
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
  for (const Callee& wrong :
       {Callee{{host.address}, {"other"}, "test"}, Callee{{host.address}, {"token"}, "other"}}) {
    CHECK(failure_of([&] { dial(host.network, wrong, kTimeout); }) ==
          host.address.text() + " refuses our token");
  }
  CHECK(host.listener->accept(0) == nullptr);
  const BlockingChannel line = dial(host.network, {{host.address}, {"token"}, "test"}, kTimeout);
  CHECK(host.listener->accept(kTimeout) != nullptr);
}

TEST_CASE("a dial passes over an address where nothing listens") {
  Host host;
  // The port is bound, so that no other program can take it.
  const Descriptor bound(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  REQUIRE(bind(bound.number(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0);
  const Address closed = own_end_of(bound.number());
  CHECK(failure_of([&] { connect_to(closed, kTimeout); }) == "Connection refused");
  const BlockingChannel channel =
      dial(host.network, {{closed, host.address}, {"token"}, "test"}, kTimeout);
  CHECK(channel.channel().far_end().port == host.address.port);
}

TEST_CASE("an oversized frame from a proven peer is dropped unread") {
  Host host;
  const Descriptor socket = connect_to(host.address, kTimeout);
  Tls tls(socket.number(), Tls::Side::client, keys_for({"token"}, {"test"}));
  while (tls.handshake() != Tls::Wait::none) poll(nullptr, 0, 1);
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
