#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr std::string_view kDraftSuffix = ".trainerd-draft";

Path draft_of(const Path& path, std::string_view tag) {
  return path.parent_path() / fmt::format(".{}{}{}", path.filename().string(), tag, kDraftSuffix);
}

bool set_direct(const File& file, bool is_direct) {
  const int flags = fcntl(file.descriptor(), F_GETFL) & ~O_DIRECT;
  return fcntl(file.descriptor(), F_SETFL, flags | (is_direct ? O_DIRECT : 0)) == 0;
}

}  // namespace

Path absolute_path(const Path& path) {
  Path tidy;
  // A ".." after a symbolic link stays, because removing it would change the path's meaning.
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
  if (!descriptor_) fail(action);
}

File File::for_reading(const Path& path) { return {path, O_RDONLY, "read"}; }
File File::for_appending(const Path& path) { return {path, O_RDWR | O_CREAT | O_APPEND, "write"}; }
File File::for_rewriting(const Path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC, "write"}; }
File File::for_updating(const Path& path) { return {path, O_RDWR | O_CREAT, "write"}; }

void File::fail(const char* action) const {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  const std::string reason = system_error_text();
  if (is_full) throw DiskFull("cannot {} {}: {}", action, path_.string(), reason);
  throw Failure("cannot {} {}: {}", action, path_.string(), reason);
}

Index File::size() const {
  struct stat status {};
  if (fstat(descriptor(), &status) != 0) fail("read");
  return status.st_size;
}

Index File::read(std::span<std::byte> into) {
  std::size_t filled = 0;
  while (filled < into.size()) {
    const ssize_t count = ::read(descriptor(), into.data() + filled, into.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read");
    if (count > 0) filled += count;
  }
  return static_cast<Index>(filled);
}

Index File::read_at(Index offset, std::span<std::byte> into) {
  if (lseek(descriptor(), offset, SEEK_SET) < 0) fail("read");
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
    const ssize_t count = ::write(descriptor(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("write");
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void File::write(std::string_view text) { write(bytes_of(text)); }

void File::write_at(Index offset, std::span<const std::byte> bytes) {
  if (lseek(descriptor(), offset, SEEK_SET) < 0) fail("write");
  write(bytes);
}

void File::truncate(Index size) {
  if (ftruncate(descriptor(), size) != 0) fail("write");
}

void File::sync() {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor()) != 0 && errno != EINVAL) fail("write");
}

void write_direct(File& file, std::span<const std::span<const std::byte>> pieces) {
  constexpr std::size_t kBlockBytes = 8 << 20;
  std::size_t total = 0;
  for (const auto piece : pieces) total += piece.size();
  if (total < 4 * kBlockBytes || !set_direct(file, true)) {
    for (const auto piece : pieces) file.write(piece);
    return;
  }
  const Pages pages(kBlockBytes);
  const std::span<std::byte> block = pages.as<std::byte>();
  std::size_t filled = 0;
  // A direct write that fails is retried as a buffered write, which reports any real error.
  const auto write_buffered = [&](std::span<const std::byte> rest) {
    set_direct(file, false);
    file.write(rest);
  };
  for (std::span<const std::byte> piece : pieces) {
    while (!piece.empty()) {
      const std::size_t count = std::min(piece.size(), kBlockBytes - filled);
      std::copy_n(piece.data(), count, &block[filled]);
      piece = piece.subspan(count);
      filled = (filled + count) % kBlockBytes;
      if (filled > 0) continue;
      const auto written = static_cast<std::size_t>(
          std::max<ssize_t>(write(file.descriptor(), block.data(), kBlockBytes), 0));
      if (written < kBlockBytes) write_buffered(block.subspan(written));
    }
  }
  write_buffered(block.first(filled));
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

std::string read_text(const Path& path, Index max_bytes) {
  File file = File::for_reading(path);
  std::string text;
  std::array<char, 1 << 14> block{};
  while (const Index count = file.read(std::as_writable_bytes(std::span(block)))) {
    text.append(block.data(), count);
    if (std::ssize(text) > max_bytes) {
      throw Failure("{} is larger than the limit of {}", path.string(), format_bytes(max_bytes));
    }
  }
  return text;
}

std::optional<std::string> read_text_if_readable(const Path& path) try {
  return read_text(path, Index{16} << 20);
} catch (const Failure&) {
  return std::nullopt;
}

}  // namespace trainerd
