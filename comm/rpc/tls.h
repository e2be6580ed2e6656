#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct ssl_st;

namespace trainerd {

// A key for one purpose, so that a connection to the wrong job or role fails in its handshake.
std::string key_for(const std::string& token, const std::string& purpose);
using Keys = std::function<std::vector<std::string>()>;

// TLS 1.3 on a non-blocking socket. There are no certificates: a pre-shared key proves both sides,
// and an ephemeral exchange keeps past traffic safe if it leaks. It reads nothing past a record, so
// plain bytes may lie between two.
class Tls {
 public:
  enum class Side { client, server };
  enum class Wait { none, readable, writable };

  // A client offers the first key.
  Tls(int socket, Side side, Keys keys);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  // Each goes as far as the socket allows, and takes what it moved off `bytes`. They throw Failure.
  Wait shake_hands();
  Wait read(std::span<std::byte>& bytes);
  Wait write(std::span<const std::byte>& bytes);
  // One key must not seal a week of gradients. Call it between frames.
  void renew_key_if_due();

  const Keys& keys() const { return keys_; }

 private:
  Wait wait_after(int result) const;

  Keys keys_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::size_t sealed_bytes_ = 0;
};

// The peer speaks TLS, but has none of our keys.
class WrongKey : public std::exception {};

}  // namespace trainerd
