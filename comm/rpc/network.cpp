#include "comm/rpc/network.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <utility>
// Asio 1.22 uses std::exchange without including it.
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/packaged_task.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/redirect_error.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/use_future.hpp>
#include <condition_variable>
#include <deque>
#include <thread>

#include "base/checksum.h"
#include "base/wait.h"
#include "comm/rpc/frame.h"

namespace trainerd::inline comm {

using namespace std::chrono_literals;
using Task = asio::awaitable<void>;

struct Network::Loop {
  bool encrypts_payloads = true;
  double patience_seconds = 0;
  std::atomic<int> closing = 0;
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> guard{context.get_executor()};
  std::thread thread;

  double handshake_seconds() const { return std::max(patience_seconds, 5.0); }

  // The closure lives as long as its coroutine, so it can own the objects that the coroutine uses.
  template <class Start>
  void spawn(Start start) {
    asio::co_spawn(context, std::move(start), [](const std::exception_ptr& bug) {
      if (bug) std::rethrow_exception(bug);
    });
  }

  Task pause(std::chrono::milliseconds time) {
    asio::steady_timer timer(context, time);
    co_await timer.async_wait(asio::use_awaitable);
  }
};

namespace {

using Socket = asio::posix::stream_descriptor;
using Wait = Tls::Wait;

constexpr auto kClosingTime = 2s;
constexpr std::size_t kMaxHandshakes = 256;
constexpr std::size_t kSmallPayloadBytes = 4096;  // These share a TLS record with the header.

auto duration_of(double seconds) { return std::chrono::microseconds(Index(1e6 * seconds)); }

// With these keep-alive settings, a dead network path is noticed within a minute, unless the user
// has asked for more patience.
void set_socket_options(int socket, double patience_seconds) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT,
      static_cast<int>(1000 * std::clamp(2 * patience_seconds, 60.0, 1e6)));
}

template <class Byte>
Wait after_socket_call(ssize_t count, std::span<Byte>& bytes, Wait blocked) {
  if (count > 0) bytes = bytes.subspan(count);
  if (count > 0 || (count < 0 && errno == EINTR)) return Wait::none;
  if (count < 0 && errno == EAGAIN) return blocked;
  throw Failure("{}", count == 0 ? "the peer closed the connection" : system_error_text());
}

// Asio only reports when the socket is ready, and the bytes then move directly to or from their
// buffer. No I/O is pending on a buffer while a coroutine waits, so `abort` never has to wait.
class Connection final : public Channel, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Network::Loop& loop, Descriptor socket, Tls::Side side, Keys keys)
      : loop_(loop),
        far_end_(far_end_of(socket.number())),
        tls_(socket.number(), side, std::move(keys)),
        socket_(loop.context, socket.release()) {
    socket_.native_non_blocking(true);
    set_socket_options(socket_.native_handle(), loop.patience_seconds);
  }

  Task handshake(double seconds) {
    asio::steady_timer deadline(loop_.context, duration_of(seconds));
    deadline.async_wait([self = shared_from_this()](asio::error_code cancelled) {
      if (!cancelled && !self->is_secure_) self->abort();
    });
    co_await ready(Wait::none);
    for (Wait wait = tls_.handshake(); wait != Wait::none; wait = tls_.handshake()) {
      co_await ready(wait);
    }
    is_secure_ = true;
  }

  void send(std::string header, Payload payload) override {
    asio::dispatch(loop_.context, [self = shared_from_this(),
                                   frame = Frame{std::move(header), std::move(payload)}]() mutable {
      if (!self->socket_.is_open() || self->cannot_write_) return;
      self->outgoing_.push_back(std::move(frame));
      if (!std::exchange(self->is_writing_, true))
        self->loop_.spawn([self] { return self->write_frames(); });
    });
  }

  void read_into(std::shared_ptr<Receiver> receiver) override {
    loop_.spawn([self = shared_from_this(), receiver] { return self->read_frames(*receiver); });
  }

  void close() override {
    ++loop_.closing;
    // Posting puts the close behind all frames that this thread has sent.
    asio::post(loop_.context, [self = shared_from_this()] {
      self->loop_.spawn([self] { return self->linger(); });
    });
  }

  void abort() override {
    asio::error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
    outgoing_.clear();
  }

  Address far_end() const override { return far_end_; }

 private:
  struct Frame {
    std::string header;
    Payload payload;
  };

  // With Wait::none this only yields to the other coroutines.
  Task ready(Wait wait) {
    asio::error_code ignored;
    if (wait == Wait::none) {
      co_await asio::post(loop_.context, asio::use_awaitable);
    } else {
      co_await socket_.async_wait(wait == Wait::readable ? Socket::wait_read : Socket::wait_write,
                                  asio::redirect_error(asio::use_awaitable, ignored));
    }
    if (!socket_.is_open()) throw Failure("the peer does not answer");
  }

  Task read(std::span<std::byte> bytes, bool is_plaintext) {
    while (!bytes.empty()) {
      const Wait wait =
          is_plaintext
              ? after_socket_call(recv(socket_.native_handle(), bytes.data(), bytes.size(), 0),
                                  bytes, Wait::readable)
              : tls_.read(bytes);
      if (wait != Wait::none) co_await ready(wait);
    }
  }

  Task write(std::span<const std::byte> bytes, bool is_plaintext) {
    while (!bytes.empty()) {
      const Wait wait =
          is_plaintext
              ? after_socket_call(::send(socket_.native_handle(), bytes.data(), bytes.size(), 0),
                                  bytes, Wait::writable)
              : tls_.write(bytes);
      if (wait != Wait::none) co_await ready(wait);
    }
  }

  Task read_frames(Receiver& receiver) {
    try {
      for (bool reads_on = true; reads_on; reads_on = receiver.on_payload()) {
        co_await ready(Wait::none);
        std::string text(FramePrefix::kBytes, '\0');
        co_await read(std::as_writable_bytes(std::span(text)), false);
        const FramePrefix prefix = FramePrefix::parse(text);
        text.resize(prefix.header_bytes);
        co_await read(std::as_writable_bytes(std::span(text)), false);
        const std::span<std::byte> buffer = receiver.on_header(text, prefix.payload_bytes);
        if (std::ssize(buffer) != prefix.payload_bytes)
          throw Failure("the peer sent a payload of the wrong length");
        co_await read(buffer, prefix.is_plaintext);
      }
    } catch (const Error& error) {
      if (!socket_.is_open()) co_return;
      abort();
      receiver.on_closed(error.what());
    }
  }

  Task write_frames() {
    try {
      while (!outgoing_.empty()) {
        const Frame frame = std::move(outgoing_.front());
        outgoing_.pop_front();
        std::span<const std::byte> payload = frame.payload.bytes;
        const bool is_small = payload.size() <= kSmallPayloadBytes;
        const FramePrefix prefix{std::ssize(frame.header), std::ssize(payload),
                                 !is_small && !loop_.encrypts_payloads};
        std::string start = prefix.bytes() + frame.header;
        if (is_small && !payload.empty()) {
          start.append(reinterpret_cast<const char*>(payload.data()), payload.size());
          payload = {};
        }
        tls_.renew_key_if_due();
        co_await write(bytes_of(start), false);
        co_await write(payload, prefix.is_plaintext);
        co_await ready(Wait::none);
      }
    } catch (const Failure&) {
      // The reader reports the loss, after it has read the peer's last frames.
      cannot_write_ = true;
      outgoing_.clear();
    }
    is_writing_ = false;
  }

  // This waits before closing, because closing a socket with unread input discards its unsent
  // output.
  Task linger() {
    const auto is_sending = [&] {
      int unsent = 0;
      ioctl(socket_.native_handle(), SIOCOUTQ, &unsent);
      return socket_.is_open() && !cannot_write_ && (is_writing_ || unsent > 0);
    };
    for (auto waited = 0ms; is_sending() && waited < kClosingTime; waited += 2ms) {
      co_await loop_.pause(2ms);
    }
    abort();
    --loop_.closing;
  }

  Network::Loop& loop_;
  Address far_end_;
  Tls tls_;
  Socket socket_;
  std::deque<Frame> outgoing_;
  bool is_secure_ = false;
  bool is_writing_ = false;
  bool cannot_write_ = false;
};

class Acceptor final : public Listener, public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(Network::Loop& loop, Descriptor socket, Keys keys,
           std::function<void(SharedChannel)> on_accept)
      : loop_(loop),
        socket_(loop.context, socket.release()),
        keys_(std::move(keys)),
        on_accept_(std::move(on_accept)) {
    socket_.native_non_blocking(true);
  }

  Task accept_all() {
    for (asio::error_code ignored; socket_.is_open();) {
      Descriptor connection(accept4(socket_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
      if (connection) {
        start_handshake(std::move(connection));
        co_await asio::post(loop_.context, asio::use_awaitable);
      } else if (errno == EAGAIN) {
        co_await socket_.async_wait(Socket::wait_read,
                                    asio::redirect_error(asio::use_awaitable, ignored));
      } else {
        co_await loop_.pause(50ms);  // File descriptors may have run out.
      }
    }
  }

  SharedChannel accept(double seconds) override {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                      [&] { return !authenticated_.empty(); });
    if (authenticated_.empty()) return nullptr;
    SharedChannel channel = std::move(authenticated_.front());
    authenticated_.pop_front();
    return channel;
  }

  void close() {
    asio::error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
    for (const auto& connection : handshaking_) connection->abort();
    const std::lock_guard lock(mutex_);
    authenticated_.clear();
  }

 private:
  void start_handshake(Descriptor socket) {
    auto connection =
        std::make_shared<Connection>(loop_, std::move(socket), Tls::Side::server, keys_);
    handshaking_.push_back(connection);
    if (handshaking_.size() > kMaxHandshakes) {
      handshaking_.front()->abort();
      handshaking_.pop_front();
    }
    loop_.spawn([self = shared_from_this(), connection] { return self->authenticate(connection); });
  }

  Task authenticate(std::shared_ptr<Connection> connection) {
    try {
      co_await connection->handshake(loop_.handshake_seconds());
      const std::lock_guard lock(mutex_);
      on_accept_ ? on_accept_(connection) : authenticated_.push_back(connection);
      changed_.notify_all();
    } catch (const std::exception&) {
      connection->abort();
    }
    std::erase(handshaking_, connection);
  }

  Network::Loop& loop_;
  Socket socket_;
  Keys keys_;
  std::function<void(SharedChannel)> on_accept_;
  std::deque<std::shared_ptr<Connection>> handshaking_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<SharedChannel> authenticated_;
};

// Throws asio::system_error.
asio::awaitable<Descriptor> connect_tcp(asio::io_context& context, Address address,
                                        double seconds) {
  using Tcp = asio::ip::tcp;
  asio::error_code error;
  std::vector<Tcp::endpoint> endpoints(1);
  endpoints[0].address(asio::ip::make_address(address.host, error));
  endpoints[0].port(address.port);
  if (error) {
    Tcp::resolver resolver(context);
    const std::string port = std::to_string(address.port);
    const auto found = co_await resolver.async_resolve(address.host, port, asio::use_awaitable);
    endpoints.assign(found.begin(), found.end());
  }
  for (const Tcp::endpoint& endpoint : endpoints) {
    const auto socket = std::make_shared<Tcp::socket>(context);
    socket->open(endpoint.protocol(), error);  // NOLINT(bugprone-unused-return-value)
    if (error) continue;
    fcntl(socket->native_handle(), F_SETFD, FD_CLOEXEC);
    asio::steady_timer deadline(context, duration_of(seconds));
    deadline.async_wait([socket](asio::error_code cancelled) {
      if (!cancelled) socket->close(cancelled);  // NOLINT(bugprone-unused-return-value)
    });
    co_await socket->async_connect(endpoint, asio::redirect_error(asio::use_awaitable, error));
    if (!socket->is_open()) error = asio::error::timed_out;
    if (!error) co_return Descriptor(socket->release());
  }
  throw asio::system_error(error);
}

Task connect_and_handshake(Network::Loop& loop, Address address, Keys keys, double seconds,
                           std::function<void(const DialResult&)> then) {
  DialResult result;
  try {
    Descriptor socket = co_await connect_tcp(loop.context, address, seconds);
    const auto connection =
        std::make_shared<Connection>(loop, std::move(socket), Tls::Side::client, keys);
    co_await connection->handshake(loop.handshake_seconds());
    result.channel = connection;
  } catch (const WrongKey&) {
    result.is_wrong_key = true;
  } catch (const asio::system_error& error) {
    result.error = error.code().message();
    result.is_refused = error.code() == asio::error::connection_refused;
  } catch (const Failure& failure) {
    result.error = failure.what();
  }
  then(result);
}

}  // namespace

Descriptor connect_to(const Address& address, double seconds) try {
  asio::io_context context;
  auto socket = asio::co_spawn(context, connect_tcp(context, address, seconds), asio::use_future);
  context.run();
  return socket.get();
} catch (const asio::system_error& error) {
  throw Failure("{}", error.code().message());
}

Network::Network(bool encrypts_payloads, double patience_seconds)
    : loop_(std::make_unique<Loop>()) {
  loop_->encrypts_payloads = encrypts_payloads;
  loop_->patience_seconds = patience_seconds;
  loop_->thread = std::thread([this] { loop_->context.run(); });
}

Network::~Network() {
  std::ignore = poll_until(kClosingTime, [&] { return loop_->closing == 0; });
  loop_->context.stop();
  loop_->thread.join();
}

void Network::post(std::function<void()> work) { asio::post(loop_->context, std::move(work)); }

void Network::after(double seconds, std::function<void()> work) {
  const auto timer = std::make_shared<asio::steady_timer>(loop_->context, duration_of(seconds));
  timer->async_wait([timer, work = std::move(work)](asio::error_code /*never*/) { work(); });
}

void Network::run(const std::function<void()>& work) {
  asio::post(loop_->context, std::packaged_task<void()>(work)).get();
}

SharedChannel Network::secure(Descriptor socket, const std::string& key, double seconds) {
  auto connection = std::make_shared<Connection>(*loop_, std::move(socket), Tls::Side::client,
                                                 [key] { return std::vector{key}; });
  asio::co_spawn(loop_->context, connection->handshake(seconds), asio::use_future).get();
  return connection;
}

void Network::dial(const Address& address, const std::string& key, double seconds,
                   std::function<void(const DialResult&)> then) {
  const Keys keys = [key] { return std::vector{key}; };
  loop_->spawn([=, this, then = std::move(then)] {
    return connect_and_handshake(*loop_, address, keys, seconds, then);
  });
}

std::shared_ptr<Listener> Network::listen(Descriptor socket, Keys keys,
                                          std::function<void(SharedChannel)> on_accept) {
  const auto acceptor =
      std::make_shared<Acceptor>(*loop_, std::move(socket), std::move(keys), std::move(on_accept));
  loop_->spawn([acceptor] { return acceptor->accept_all(); });
  // The coroutines share the acceptor, so the caller's pointer closes it and does not delete it.
  return {acceptor.get(), [=, this](Listener* /*same*/) { run([&] { acceptor->close(); }); }};
}

}  // namespace trainerd::inline comm
