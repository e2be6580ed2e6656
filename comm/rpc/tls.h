// Tls runs TLS 1.3 on a non-blocking socket. It uses no certificates: a pre-shared key
// authenticates both sides, and an ephemeral key exchange gives forward secrecy. It never reads
// past a record, so unencrypted payloads can travel between two records.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct ssl_st;

namespace trainerd::inline comm {

// Derives a key for one purpose, so a connection to the wrong job or role fails its handshake.
std::string key_for(const std::string& token, const std::string& purpose);
std::vector<std::string> derive_keys(const std::vector<std::string>& tokens,
                                     const std::vector<std::string>& purposes);
using Keys = std::function<std::vector<std::string>()>;

class Tls {
 public:
  enum class Side { client, server };
  enum class Wait { none, readable, writable };

  // A client offers the first key.
  Tls(int socket, Side side, Keys keys);
  Tls(Tls&&) = delete;  // OpenSSL holds a pointer to this object.

  // These do what they can without blocking, and advance `bytes`. They throw Failure.
  Wait handshake();
  Wait read(std::span<std::byte>& bytes);
  Wait write(std::span<const std::byte>& bytes);
  // AES-GCM limits how much data one key may safely encrypt. Call this between frames.
  void renew_key_if_due();

  const Keys& keys() const { return keys_; }

 private:
  Wait wait_after(int result) const;

  Keys keys_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::size_t encrypted_bytes_ = 0;
};

// This is thrown when the peer speaks TLS but has none of our keys.
class WrongKey : public std::exception {};

}  // namespace trainerd::inline comm
