// Stream reads a file sequentially in large reads, and decompresses it if it is gzipped.

#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd::inline data {

// A StoredFile gives access to a file's bytes before any decompression.
struct StoredFile {
  Index size = 0;
  std::function<std::string(Range)> read;

  // The argument of `of` must outlive the result.
  static StoredFile of(File& file) {
    return {file.size(), [&file](Range range) {
              std::string bytes(range.size(), '\0');
              file.read_exactly(range.begin, std::as_writable_bytes(std::span(bytes)));
              return bytes;
            }};
  }
  static StoredFile of(std::string_view bytes) {
    return {std::ssize(bytes),
            [bytes](Range range) { return std::string(bytes.substr(range.begin, range.size())); }};
  }
};

// Decompression can resume at an access point without reading the data before it.
struct AccessPoint {
  Index stored_offset = 0;
  int spare_bits = 0;  // This many bits of the preceding byte belong to the next block.
  Index offset = 0;    // This offset is in the decompressed content.
  std::string window;  // Later blocks may refer back to this preceding content.
};

class Stream {
 public:
  enum class Compression { detect, none };
  static constexpr Index kReadBytes = 1 << 20;

  // The stream records an access point about every `spacing` bytes of content, unless that is 0.
  explicit Stream(StoredFile file, Compression compression = Compression::detect, Index spacing = 0,
                  Index read_bytes = kReadBytes);
  Stream(StoredFile file, const AccessPoint& point, Index read_bytes);
  ~Stream();

  // This returns the next bytes without consuming them, and fewer only at the end of the file. The
  // view is valid until a call asks for bytes beyond it.
  std::string_view peek(Index count);
  // The result is false if the content ends first.
  bool skip(Index count);
  void skip_rest() { skip(std::numeric_limits<Index>::max()); }
  // The result is false only if the content is known to end before `offset`.
  bool may_reach(Index offset) const { return inflater_ || offset <= file_.size; }

  Index position() const { return position_; }
  // This says why a gzip file ended early, and is empty if it did not.
  std::string_view damage() const { return damage_; }
  std::vector<AccessPoint> take_access_points() { return std::move(points_); }

 private:
  class Inflater;

  std::string_view buffered() const { return std::string_view(buffer_).substr(taken_); }
  std::string read_stored();
  bool refill();

  StoredFile file_;
  Index read_bytes_;
  Index stored_position_ = 0;
  std::unique_ptr<Inflater> inflater_;
  std::string buffer_;
  Index taken_ = 0;
  Index position_ = 0;
  std::string_view damage_;
  std::vector<AccessPoint> points_;
};

}  // namespace trainerd::inline data
