#include "comm/rpc/token.h"

#include <openssl/rand.h>
#include <sys/stat.h>

#include <array>

#include "base/error.h"
#include "base/host.h"
#include "base/nfs.h"
#include "base/text.h"

namespace trainerd::inline comm {
namespace {

// A token that another user could have written or read proves nothing.
std::string token_in(const Path& file) {
  revalidate(file);
  struct stat status {};
  const bool is_private = stat(file.c_str(), &status) == 0 && status.st_uid == geteuid() &&
                          (status.st_mode & (S_IRWXG | S_IRWXO)) == 0 && S_ISREG(status.st_mode);
  return is_private ? std::string(trim(read_text_if_readable(file).value_or(""))) : "";
}

}  // namespace

std::string random_token() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) throw Failure("OpenSSL has no random bytes");
  std::string token;
  for (const unsigned char byte : bytes) token += fmt::format("{:02x}", byte);
  return token;
}

std::uint64_t random_id() { return std::stoull(random_token().substr(0, 15), nullptr, 16) + 1; }

void write_token_if_absent(const Path& file, const std::string& token) {
  if (exists_now(file)) return;
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  std::string draft = file.string() + ".XXXXXX";
  const Descriptor descriptor(mkstemp(draft.data()));
  const std::string line = token + "\n";
  // If several processes do this at once, `link` lets exactly one win, even on NFS.
  const bool is_kept = descriptor &&
                       write(descriptor.number(), line.data(), line.size()) == std::ssize(line) &&
                       fsync(descriptor.number()) == 0 &&
                       (link(draft.c_str(), file.c_str()) == 0 || errno == EEXIST);
  const std::string reason = system_error_text();
  if (descriptor) unlink(draft.c_str());
  if (!is_kept) throw Failure("cannot write {}: {}", file.string(), reason);
}

Keyring Keyring::of_user() {
  const std::string given(trim(environment("TRAINERD_TOKEN").value_or("")));
  if (!given.empty() || config_folder().empty()) return {given};
  const Path file = Path(config_folder()) / "token";
  try {
    write_token_if_absent(file, random_token());
  } catch (const Failure&) {
    return {};
  }
  Keyring keyring{token_in(file)};
  if (!keyring.own.empty()) return keyring;
  throw BadInput("{} must hold a token and be yours alone. Run `chmod 600` on it, or remove it",
                 file.string());
}

std::vector<std::string> Keyring::tokens() const {
  std::vector<std::string> all{own};
  for (const Path& path : places) {
    all.push_back(token_in(path));
    for (const Path& file : entries_of(path)) all.push_back(token_in(file));
  }
  std::erase(all, "");
  return all;
}

}  // namespace trainerd::inline comm
