#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/checksum.h"
#include "base/disk_full.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr std::string_view kDraftSuffix = ".trainerd-draft";

Path draft_of(const Path& path, std::string_view tag) {
  return path.parent_path() / fmt::format(".{}{}{}", path.filename().string(), tag, kDraftSuffix);
}

}  // namespace

Path absolute_path(const Path& path) {
  Path tidy;
  // ".." stays, since dropping it changes the meaning after a symbolic link.
  for (const Path& part : std::filesystem::absolute(path)) {
    std::error_code ignored;
    if (part == ".." && !std::filesystem::is_symlink(tidy, ignored) && tidy.filename() != "..") {
      tidy = tidy.parent_path();
    } else if (!part.empty() && part != ".") {
      tidy /= part;
    }
  }
  return tidy;
}

std::vector<Path> entries_of(const Path& folder, std::error_code& error) {
  std::vector<Path> paths;
  for (std::filesystem::directory_iterator at(folder, error); !error && at != end(at);
       at.increment(error)) {
    paths.push_back(at->path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code ignored;
  return entries_of(folder, ignored);
}

std::string system_error_text() { return std::generic_category().message(errno); }

File::File(Path path, int flags, const char* action)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail(action);
}

File File::for_reading(const Path& path) { return {path, O_RDONLY, "read"}; }
File File::for_appending(const Path& path) { return {path, O_RDWR | O_CREAT | O_APPEND, "write"}; }
File File::for_rewriting(const Path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC, "write"}; }
File File::for_updating(const Path& path) { return {path, O_RDWR | O_CREAT, "write"}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::fail(const char* action) const {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  const std::string reason = system_error_text();
  if (is_full) throw DiskFull("cannot {} {}: {}", action, path_.string(), reason);
  throw Failure("cannot {} {}: {}", action, path_.string(), reason);
}

Index File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail("read");
  return status.st_size;
}

Index File::read(std::span<std::byte> into) {
  std::size_t filled = 0;
  while (filled < into.size()) {
    const ssize_t count = ::read(descriptor_, into.data() + filled, into.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read");
    if (count > 0) filled += count;
  }
  return static_cast<Index>(filled);
}

Index File::read_at(Index offset, std::span<std::byte> into) {
  if (lseek(descriptor_, offset, SEEK_SET) < 0) fail("read");
  return read(into);
}

void File::read_exactly(Index offset, std::span<std::byte> into) {
  const Index count = read_at(offset, into);
  if (count != std::ssize(into)) {
    throw Failure("{} ends early, at offset {}", path_.string(), offset + count);
  }
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("write");
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void File::write(std::string_view text) { write(bytes_of(text)); }

void File::write_at(Index offset, std::span<const std::byte> bytes) {
  if (lseek(descriptor_, offset, SEEK_SET) < 0) fail("write");
  write(bytes);
}

void File::truncate(Index size) {
  if (ftruncate(descriptor_, size) != 0) fail("write");
}

void File::sync() {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail("write");
}

AtomicFile::AtomicFile(Path path, std::string_view tag)
    : path_(std::move(path)), draft_(File::for_rewriting(draft_of(path_, tag))) {}

AtomicFile::~AtomicFile() {
  if (!published_) unlink(draft_.path().c_str());
}

void AtomicFile::publish() {
  draft_.sync();
  if (rename(draft_.path().c_str(), path_.c_str()) != 0) {
    const std::string reason = system_error_text();
    throw Failure("cannot write {}: {}", path_.string(), reason);
  }
  published_ = true;
  File::for_reading(absolute_path(path_).parent_path()).sync();
}

bool AtomicFile::is_draft(const Path& path) { return path.string().ends_with(kDraftSuffix); }

void write_atomically(const Path& path, std::string_view text) {
  AtomicFile atomic(path);
  atomic.file().write(text);
  atomic.publish();
}

std::string read_text(const Path& path, Index most_bytes) {
  File file = File::for_reading(path);
  std::string text;
  std::array<char, 1 << 14> block{};
  while (const Index count = file.read(std::as_writable_bytes(std::span(block)))) {
    text.append(block.data(), count);
    if (std::ssize(text) > most_bytes) {
      throw Failure("{} is larger than the limit of {}", path.string(), format_bytes(most_bytes));
    }
  }
  return text;
}

std::optional<std::string> read_text_if_readable(const Path& path) {
  try {
    return read_text(path, Index{16} << 20);
  } catch (const Failure&) {
    return std::nullopt;
  }
}

}  // namespace trainerd
