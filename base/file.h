#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd {

using Path = std::filesystem::path;

// The path as messages give it: absolute, with no "." parts and no closing slash.
Path absolute_path(const Path& path);

// In name order. What cannot be listed has no entries, and `error` says why.
std::vector<Path> entries_of(const Path& folder, std::error_code& error);
std::vector<Path> entries_of(const Path& folder);

// Describes errno.
std::string system_error_text();

// An open file. Every error is a Failure that names the path.
class File {
 public:
  static File for_reading(const Path& path);
  static File for_appending(const Path& path);
  static File for_rewriting(const Path& path);
  static File for_updating(const Path& path);

  File(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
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
  int descriptor_;
};

// A file that appears whole under its name, or not at all.
class AtomicFile {
 public:
  // Writers that may be at it together need a `tag` each.
  explicit AtomicFile(Path path, std::string_view tag = "");
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  File& file() { return draft_; }
  void publish();

  // True for what a killed writer leaves behind.
  static bool is_draft(const Path& path);

 private:
  Path path_;
  File draft_;
  bool published_ = false;
};

void write_atomically(const Path& path, std::string_view text);

// Refuses a file of more than `most_bytes`.
std::string read_text(const Path& path, Index most_bytes);
// For the small files of /proc and /sys, which come and go.
std::optional<std::string> read_text_if_readable(const Path& path);

}  // namespace trainerd
