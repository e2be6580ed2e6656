#include "comm/rpc/tls.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <array>

#include "base/error.h"
#include "base/file.h"

namespace trainerd::inline comm {
namespace {

constexpr std::size_t kRenewalBytes = std::size_t{64} << 30;

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string identity_of(const std::string& key) { return key_for(key, "trainerd"); }

SSL_SESSION* session_with(SSL* ssl, const std::string& key) {
  constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};
  SSL_SESSION* session = SSL_SESSION_new();
  if (session == nullptr) return nullptr;
  SSL_SESSION_set1_master_key(session, unsigned_bytes(key), key.size());
  SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, kAes128GcmSha256.data()));
  SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION);
  return session;
}

std::vector<std::string> keys_of(SSL* ssl) {
  return static_cast<Tls*>(SSL_get_app_data(ssl))->keys()();
}

int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
              SSL_SESSION** session) {
  thread_local std::string name;  // OpenSSL copies it once this has returned.
  const std::string key = keys_of(ssl).at(0);
  name = identity_of(key);
  *identity = unsigned_bytes(name);
  *size = name.size();
  *session = session_with(ssl, key);
  return 1;
}

int find_key(SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** session) {
  const std::string_view wanted(reinterpret_cast<const char*>(identity), size);
  for (const std::string& key : keys_of(ssl)) {
    if (identity_of(key) != wanted) continue;
    *session = session_with(ssl, key);
    return 1;
  }
  return 0;
}

SSL_CTX* context() {
  static SSL_CTX* const shared = [] {
    // OpenSSL must not clean up at exit, because other threads may still be in a handshake.
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr) throw Failure("OpenSSL cannot start");
    SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    return made;
  }();
  return shared;
}

void forget_errors() {
  ERR_clear_error();
  errno = 0;
}

}  // namespace

std::string key_for(const std::string& token, const std::string& purpose) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()), unsigned_bytes(purpose),
       purpose.size(), digest.data(), &size);
  ensure(size > 0, "OpenSSL has SHA-256");
  return {reinterpret_cast<const char*>(digest.data()), size};
}

std::vector<std::string> derive_keys(const std::vector<std::string>& tokens,
                                     const std::vector<std::string>& purposes) {
  std::vector<std::string> keys;
  for (const std::string& token : tokens) {
    for (const std::string& purpose : purposes) keys.push_back(key_for(token, purpose));
  }
  return keys;
}

Tls::Tls(int socket, Side side, Keys keys)
    : keys_(std::move(keys)), ssl_(SSL_new(context()), SSL_free) {
  if (!ssl_ || SSL_set_fd(ssl_.get(), socket) != 1) throw Failure("OpenSSL is out of memory");
  SSL_set_app_data(ssl_.get(), this);
  // No certificate authority is loaded, so a server that shows a certificate is rejected.
  if (side == Side::client) SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  side == Side::client ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
}

Tls::Wait Tls::handshake() {
  forget_errors();
  const int result = SSL_do_handshake(ssl_.get());
  const bool was_alerted = ERR_GET_REASON(ERR_peek_error()) > SSL_AD_REASON_OFFSET &&
                           ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_SSL &&
                           SSL_get_error(ssl_.get(), result) == SSL_ERROR_SSL;
  if (result == 1 ? SSL_session_reused(ssl_.get()) != 1 : was_alerted) throw WrongKey();
  return wait_after(result);
}

Tls::Wait Tls::read(std::span<std::byte>& bytes) {
  forget_errors();
  std::size_t count = 0;
  const int result = SSL_read_ex(ssl_.get(), bytes.data(), bytes.size(), &count);
  if (result == 1) bytes = bytes.subspan(count);
  return wait_after(result);
}

Tls::Wait Tls::write(std::span<const std::byte>& bytes) {
  forget_errors();
  std::size_t count = 0;
  const int result = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count);
  if (result == 1) bytes = bytes.subspan(count);
  if (result == 1) encrypted_bytes_ += count;
  return wait_after(result);
}

void Tls::renew_key_if_due() {
  if (encrypted_bytes_ < kRenewalBytes) return;
  SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
  encrypted_bytes_ = 0;
}

Tls::Wait Tls::wait_after(int result) const {
  const int error = SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_NONE) return Wait::none;
  if (error == SSL_ERROR_WANT_READ) return Wait::readable;
  if (error == SSL_ERROR_WANT_WRITE) return Wait::writable;
  if (error == SSL_ERROR_SYSCALL && errno != 0) throw Failure("{}", system_error_text());
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  if (reason == nullptr || std::string_view(reason).starts_with("unexpected eof")) {
    throw Failure("the peer closed the connection");
  }
  throw Failure("TLS failed: {}", reason);
}

}  // namespace trainerd::inline comm
