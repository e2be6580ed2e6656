#include "comm/rpc/network.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <utility>
// Asio 1.22 uses std::exchange without including it.
#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/redirect_error.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>
#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "base/checksum.h"
#include "base/wait.h"
#include "comm/rpc/frame.h"

namespace trainerd {

using namespace std::chrono_literals;
using Task = asio::awaitable<void>;

struct Network::Loop {
  bool encrypts_payloads = true;
  std::atomic<int> closing = 0;
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> guard{context.get_executor()};
  std::thread thread;

  // The closure lives as long as its task, so it may own what the task works on.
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

constexpr double kHandshakeSeconds = 5;
constexpr auto kClosingTime = 2s;
constexpr auto kConnectTime = 3s;
constexpr std::size_t kMostStrangers = 256;
constexpr std::size_t kSmallPayloadBytes = 4096;  // These share a record with their header.

// A path that fails is noticed within a minute.
void tune(int socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
}

template <class Byte>
Wait after_plain(ssize_t count, std::span<Byte>& bytes, Wait blocked) {
  if (count > 0) bytes = bytes.subspan(count);
  if (count > 0 || (count < 0 && errno == EINTR)) return Wait::none;
  if (count < 0 && errno == EAGAIN) return blocked;
  throw Failure("{}", count == 0 ? "it closed the connection" : system_error_text());
}

// Asio says when the socket is ready, and the bytes then go straight between it and their place. So
// the kernel holds no buffer while a task waits, and a cut needs no waiting.
class Connection final : public Channel, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Network::Loop& loop, Descriptor socket, Tls::Side side, Keys keys)
      : loop_(loop),
        own_end_(own_end_of(socket.number())),
        far_end_(far_end_of(socket.number())),
        tls_(socket.number(), side, std::move(keys)),
        socket_(loop.context, socket.release()) {
    socket_.native_non_blocking(true);
    tune(socket_.native_handle());
  }

  Task shake_hands(double seconds) {
    asio::steady_timer deadline(loop_.context, std::chrono::milliseconds(Index(1000 * seconds)));
    deadline.async_wait([self = shared_from_this()](asio::error_code cancelled) {
      if (!cancelled && !self->is_secure_) self->cut();
    });
    co_await ready(Wait::none);
    for (Wait wait = tls_.shake_hands(); wait != Wait::none; wait = tls_.shake_hands()) {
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
    // Behind all that this thread has sent.
    asio::post(loop_.context, [self = shared_from_this()] {
      self->loop_.spawn([self] { return self->linger(); });
    });
  }

  void cut() override {
    asio::error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
    outgoing_.clear();
  }

  Address own_end() const override { return own_end_; }
  Address far_end() const override { return far_end_; }

 private:
  struct Frame {
    std::string header;
    Payload payload;
  };

  // With no wait, it only lets the other tasks have their turn.
  Task ready(Wait wait) {
    asio::error_code ignored;
    if (wait == Wait::none) {
      co_await asio::post(loop_.context, asio::use_awaitable);
    } else {
      co_await socket_.async_wait(wait == Wait::readable ? Socket::wait_read : Socket::wait_write,
                                  asio::redirect_error(asio::use_awaitable, ignored));
    }
    if (!socket_.is_open()) throw Failure("it does not answer");
  }

  Task read(std::span<std::byte> bytes, bool is_plain) {
    while (!bytes.empty()) {
      const Wait wait =
          is_plain ? after_plain(recv(socket_.native_handle(), bytes.data(), bytes.size(), 0),
                                 bytes, Wait::readable)
                   : tls_.read(bytes);
      if (wait != Wait::none) co_await ready(wait);
    }
  }

  Task write(std::span<const std::byte> bytes, bool is_plain) {
    while (!bytes.empty()) {
      const Wait wait =
          is_plain ? after_plain(::send(socket_.native_handle(), bytes.data(), bytes.size(), 0),
                                 bytes, Wait::writable)
                   : tls_.write(bytes);
      if (wait != Wait::none) co_await ready(wait);
    }
  }

  Task read_frames(Receiver& receiver) {
    try {
      for (bool reads_on = true; reads_on; reads_on = receiver.end()) {
        co_await ready(Wait::none);
        std::string text(FramePrefix::kBytes, '\0');
        co_await read(std::as_writable_bytes(std::span(text)), false);
        const FramePrefix prefix = FramePrefix::parse(text);
        text.resize(prefix.header_bytes);
        co_await read(std::as_writable_bytes(std::span(text)), false);
        const std::span<std::byte> place = receiver.begin(text, prefix.payload_bytes);
        if (std::ssize(place) != prefix.payload_bytes) throw Failure("it sent a wrong length");
        co_await read(place, prefix.is_plain);
      }
    } catch (const Error& error) {
      if (!socket_.is_open()) co_return;
      cut();
      receiver.lose(error.what());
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
        co_await write(payload, prefix.is_plain);
        co_await ready(Wait::none);
      }
    } catch (const Failure&) {
      // The reader reports the loss, once it has read the peer's last words.
      cannot_write_ = true;
      outgoing_.clear();
    }
    is_writing_ = false;
  }

  // Closing a socket that has unread bytes would drop those that it has not yet sent.
  Task linger() {
    const auto is_sending = [&] {
      int unsent = 0;
      ioctl(socket_.native_handle(), SIOCOUTQ, &unsent);
      return socket_.is_open() && !cannot_write_ && (is_writing_ || unsent > 0);
    };
    for (auto waited = 0ms; is_sending() && waited < kClosingTime; waited += 2ms) {
      co_await loop_.pause(2ms);
    }
    cut();
    --loop_.closing;
  }

  Network::Loop& loop_;
  Address own_end_;
  Address far_end_;
  Tls tls_;
  Socket socket_;
  std::deque<Frame> outgoing_;
  bool is_secure_ = false;
  bool is_writing_ = false;
  bool cannot_write_ = false;
};

class Door : public std::enable_shared_from_this<Door> {
 public:
  Door(Network::Loop& loop, Descriptor socket, Keys keys,
       std::function<void(SharedChannel)> on_call)
      : loop_(loop),
        socket_(loop.context, socket.release()),
        keys_(std::move(keys)),
        on_call_(std::move(on_call)) {
    socket_.native_non_blocking(true);
  }

  Task answer() {
    for (asio::error_code ignored; socket_.is_open();) {
      Descriptor caller(accept4(socket_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
      if (caller) {
        greet(std::move(caller));
        co_await asio::post(loop_.context, asio::use_awaitable);
      } else if (errno == EAGAIN) {
        co_await socket_.async_wait(Socket::wait_read,
                                    asio::redirect_error(asio::use_awaitable, ignored));
      } else {
        co_await loop_.pause(50ms);  // Descriptors may have run out.
      }
    }
  }

  SharedChannel take(double seconds) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                      [&] { return !proven_.empty(); });
    if (proven_.empty()) return nullptr;
    SharedChannel channel = std::move(proven_.front());
    proven_.pop_front();
    return channel;
  }

  void shut() {
    asio::error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
    for (const auto& stranger : strangers_) stranger->cut();
    const std::lock_guard lock(mutex_);
    proven_.clear();
  }

 private:
  void greet(Descriptor socket) {
    auto caller = std::make_shared<Connection>(loop_, std::move(socket), Tls::Side::server, keys_);
    strangers_.push_back(caller);
    if (strangers_.size() > kMostStrangers) {
      strangers_.front()->cut();
      strangers_.pop_front();
    }
    loop_.spawn([self = shared_from_this(), caller] { return self->prove(caller); });
  }

  Task prove(std::shared_ptr<Connection> caller) {
    try {
      co_await caller->shake_hands(kHandshakeSeconds);
      const std::lock_guard lock(mutex_);
      on_call_ ? on_call_(caller) : proven_.push_back(caller);
      changed_.notify_all();
    } catch (const std::exception&) {
      caller->cut();
    }
    std::erase(strangers_, caller);
  }

  Network::Loop& loop_;
  Socket socket_;
  Keys keys_;
  std::function<void(SharedChannel)> on_call_;
  std::deque<std::shared_ptr<Connection>> strangers_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<SharedChannel> proven_;
};

class DoorListener final : public Listener {
 public:
  DoorListener(Network& network, std::shared_ptr<Door> door)
      : network_(network), door_(std::move(door)) {}
  DoorListener(const DoorListener&) = delete;
  DoorListener& operator=(const DoorListener&) = delete;
  ~DoorListener() override {
    network_.run([&] { door_->shut(); });
  }

  SharedChannel accept(double seconds) override { return door_->take(seconds); }

 private:
  Network& network_;
  std::shared_ptr<Door> door_;
};

// Throws asio::system_error.
asio::awaitable<Descriptor> reach(Network::Loop& loop, Address address) {
  using Tcp = asio::ip::tcp;
  asio::error_code error;
  std::vector<Tcp::endpoint> places(1);
  places[0].address(asio::ip::make_address(address.host, error));
  places[0].port(address.port);
  if (error) {
    Tcp::resolver resolver(loop.context);
    const std::string port = std::to_string(address.port);
    const auto found = co_await resolver.async_resolve(address.host, port, asio::use_awaitable);
    places.assign(found.begin(), found.end());
  }
  for (const Tcp::endpoint& place : places) {
    const auto socket = std::make_shared<Tcp::socket>(loop.context, place.protocol());
    asio::steady_timer deadline(loop.context, kConnectTime);
    deadline.async_wait([socket](asio::error_code cancelled) {
      if (!cancelled) socket->close(cancelled);  // NOLINT(bugprone-unused-return-value)
    });
    co_await socket->async_connect(place, asio::redirect_error(asio::use_awaitable, error));
    if (!socket->is_open()) error = asio::error::timed_out;
    if (!error) co_return Descriptor(socket->release());
  }
  throw asio::system_error(error);
}

Task see_call_through(Network::Loop& loop, Address address, Keys keys,
                      std::function<void(const Dialed&)> then) {
  Dialed dialed;
  try {
    Descriptor socket = co_await reach(loop, address);
    const auto connection =
        std::make_shared<Connection>(loop, std::move(socket), Tls::Side::client, keys);
    co_await connection->shake_hands(kHandshakeSeconds);
    dialed.channel = connection;
  } catch (const WrongKey&) {
    dialed.is_wrong_key = true;
  } catch (const asio::system_error& error) {
    dialed.fault = error.code().message();
  } catch (const Failure& failure) {
    dialed.fault = failure.what();
  }
  then(dialed);
}

}  // namespace

Network::Network(bool encrypts_payloads) : loop_(std::make_unique<Loop>()) {
  loop_->encrypts_payloads = encrypts_payloads;
  loop_->thread = std::thread([this] { loop_->context.run(); });
}

void Network::drain() {
  std::ignore = poll_until(kClosingTime, [&] { return loop_->closing == 0; });
}

Network::~Network() {
  drain();
  loop_->context.stop();
  loop_->thread.join();
}

void Network::post(std::function<void()> work) { asio::post(loop_->context, std::move(work)); }

void Network::after(double seconds, std::function<void()> work) {
  const auto timer = std::make_shared<asio::steady_timer>(
      loop_->context, std::chrono::microseconds(Index(1e6 * seconds)));
  timer->async_wait([timer, work = std::move(work)](asio::error_code /*never*/) { work(); });
}

void Network::run(const std::function<void()>& work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(work);
  std::future<void> done = task->get_future();
  post([task] { (*task)(); });
  done.get();
}

SharedChannel Network::secure(Descriptor socket, const std::string& key, double seconds) {
  auto connection = std::make_shared<Connection>(*loop_, std::move(socket), Tls::Side::client,
                                                 [key] { return std::vector{key}; });
  const auto outcome = std::make_shared<std::promise<std::exception_ptr>>();
  std::future<std::exception_ptr> done = outcome->get_future();
  asio::co_spawn(
      loop_->context, [=] { return connection->shake_hands(seconds); },
      [outcome](const std::exception_ptr& error) { outcome->set_value(error); });
  if (const std::exception_ptr error = done.get()) std::rethrow_exception(error);
  return connection;
}

void Network::dial(const Address& address, const std::string& key,
                   std::function<void(const Dialed&)> then) {
  loop_->spawn([loop = loop_.get(), address, key, then = std::move(then)] {
    return see_call_through(
        *loop, address, [key] { return std::vector{key}; }, then);
  });
}

std::unique_ptr<Listener> Network::listen(Descriptor socket, Keys keys,
                                          std::function<void(SharedChannel)> on_call) {
  const auto door =
      std::make_shared<Door>(*loop_, std::move(socket), std::move(keys), std::move(on_call));
  loop_->spawn([door] { return door->answer(); });
  return std::make_unique<DoorListener>(*this, door);
}

}  // namespace trainerd
