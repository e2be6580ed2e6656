// This header reads, writes and lists files. Every I/O error is a Failure that names the path.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "base/index.h"

namespace trainerd {

using Path = std::filesystem::path;

// Returns the path as messages print it: absolute, with no "." parts and no trailing slash.
Path absolute_path(const Path& path);

// Lists a folder in name order. If it cannot be listed, the result is empty and `error` says why.
std::vector<Path> entries_of(const Path& folder, std::error_code& error);
std::vector<Path> entries_of(const Path& folder);

// Returns the description of the current errno.
std::string system_error_text();

class File {
 public:
  static File for_reading(const Path& path);
  static File for_appending(const Path& path);
  static File for_rewriting(const Path& path);
  static File for_updating(const Path& path);

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_.number(); }
  Index size() const;

  // Fills `into` unless the file ends first. Returns the number of bytes read.
  Index read(std::span<std::byte> into);
  Index read_at(Index offset, std::span<std::byte> into);
  void read_exactly(Index offset, std::span<std::byte> into);
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text);
  void write_at(Index offset, std::span<const std::byte> bytes);
  void truncate(Index size);
  void sync();

 private:
  File(Path path, int flags, const char* action);
  [[noreturn]] void fail(const char* action) const;

  Path path_;
  Descriptor descriptor_;
};

// Writes `pieces` to an empty file. A large file bypasses the page cache (O_DIRECT) where it can,
// because filling the cache would take a core from the training and evict its data.
void write_direct(File& file, std::span<const std::span<const std::byte>> pieces);

// An AtomicFile is written as a temporary draft and then renamed, so readers never see half of it.
class AtomicFile {
 public:
  // Concurrent writers of one path each need their own `tag`.
  explicit AtomicFile(Path path, std::string_view tag = "");
  ~AtomicFile();

  File& file() { return draft_; }
  void publish();

  // Recognizes the draft that a killed writer leaves behind.
  static bool is_draft(const Path& path);

 private:
  Path path_;
  File draft_;
  bool published_ = false;
};

void write_atomically(const Path& path, std::string_view text);

// Throws Failure if the file is larger than `max_bytes`.
std::string read_text(const Path& path, Index max_bytes);
// Reads a small file that may be absent, such as those in /proc and /sys.
std::optional<std::string> read_text_if_readable(const Path& path);

}  // namespace trainerd
