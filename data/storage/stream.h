#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd {

// A file as it is stored.
struct StoredFile {
  Index size = 0;
  std::function<std::string(Range)> read;

  // Either must outlast the result.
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

// A place from which a gzipped file can be unpacked without all that precedes it.
struct AccessPoint {
  Index stored_offset = 0;
  int spare_bits = 0;  // Of the byte before that, which belong to what follows.
  Index offset = 0;    // In the unpacked content.
  std::string window;  // The content before it, which what follows may refer to.
};

// A file's content from front to back, in large reads. What is gzipped is unpacked.
class Stream {
 public:
  enum class Packing { by_content, none };
  static constexpr Index kReadBytes = 1 << 20;

  // Takes an access point about every `spacing` bytes of content.
  explicit Stream(StoredFile file, Packing packing = Packing::by_content, Index spacing = 0,
                  Index read_bytes = kReadBytes);
  // Goes on from an access point.
  Stream(StoredFile file, const AccessPoint& point, Index read_bytes);
  ~Stream();

  // The next bytes, without taking them. There are fewer only at the end. The view lasts until a
  // call asks for bytes beyond it.
  std::string_view peek(Index count);
  // False if the content ends first.
  bool skip(Index count);
  void skip_rest() { skip(std::numeric_limits<Index>::max()); }
  // False if the content is known to end before that offset.
  bool may_reach(Index offset) const { return inflater_ || offset <= file_.size; }

  Index position() const { return position_; }
  // Why a gzipped file's content ended early, or "".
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

}  // namespace trainerd
