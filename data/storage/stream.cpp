#include "data/storage/stream.h"

#include <zlib.h>

#include <utility>

#include "base/error.h"

namespace trainerd::inline data {
namespace {

constexpr int kRawDeflate = -MAX_WBITS;
constexpr int kGzip = MAX_WBITS + 16;
constexpr Index kTrailerBytes = 8;
constexpr Index kStreamPieceBytes = 1 << 16;

Bytef* zlib_bytes(const char* bytes) { return reinterpret_cast<Bytef*>(const_cast<char*>(bytes)); }

bool is_gzipped(std::string_view start) { return start.starts_with("\x1F\x8B\x08"); }

}  // namespace

class Stream::Inflater {
 public:
  Inflater(Stream& owner, std::string input, Index spacing) : owner_(owner), spacing_(spacing) {
    ensure(inflateInit2(&zlib_, kGzip) == Z_OK, "zlib starts");
    set_input(std::move(input));
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&zlib_); }

  void resume(const AccessPoint& point) {
    inflateReset2(&zlib_, kRawDeflate);
    is_raw_ = true;
    produced_ = point.offset;
    if (point.spare_bits > 0 && zlib_.avail_in > 0) {
      inflatePrime(&zlib_, point.spare_bits, *zlib_.next_in >> (8 - point.spare_bits));
      drop_input(1);
    }
    inflateSetDictionary(&zlib_, zlib_bytes(point.window.data()), point.window.size());
  }

  // This appends to `content`, and returns false at the end of the file.
  bool inflate_some(std::string& content) {
    const std::size_t before = content.size();
    content.resize(before + kStreamPieceBytes);
    zlib_.next_out = zlib_bytes(&content[before]);
    zlib_.avail_out = kStreamPieceBytes;
    while (zlib_.avail_out > 0 && !has_ended_) advance();
    content.erase(before + kStreamPieceBytes - zlib_.avail_out);
    return content.size() > before;
  }

 private:
  void advance() {
    has_input();
    const Index room = zlib_.avail_out;
    const int status = inflate(&zlib_, Z_BLOCK);
    produced_ += room - zlib_.avail_out;
    if (status == Z_STREAM_END) return start_next_member();
    if (status == Z_OK) return record_access_point();
    has_ended_ = true;
    owner_.damage_ = status == Z_BUF_ERROR ? "is truncated" : "has damaged gzip data";
  }

  // Concatenated gzip members form one file, and padding may follow the last one.
  void start_next_member() {
    if (std::exchange(is_raw_, false)) drop_input(kTrailerBytes);
    has_ended_ = !has_input() || *zlib_.next_in != 0x1F;
    inflateReset2(&zlib_, kGzip);
  }

  void record_access_point() {
    const bool is_between_blocks = (zlib_.data_type & 128) != 0 && (zlib_.data_type & 64) == 0;
    std::vector<AccessPoint>& points = owner_.points_;
    if (spacing_ == 0 || !is_between_blocks) return;
    if (!points.empty() && produced_ - points.back().offset < spacing_) return;
    std::string window(Index{1} << MAX_WBITS, '\0');
    uInt length = 0;
    inflateGetDictionary(&zlib_, zlib_bytes(window.data()), &length);
    points.push_back({owner_.stored_position_ - zlib_.avail_in, zlib_.data_type & 7, produced_,
                      window.substr(0, length)});
  }

  void set_input(std::string input) {
    input_ = std::move(input);
    zlib_.next_in = zlib_bytes(input_.data());
    zlib_.avail_in = input_.size();
  }
  bool has_input() {
    if (zlib_.avail_in == 0) set_input(owner_.read_stored());
    return zlib_.avail_in > 0;
  }
  void drop_input(Index count) {
    for (; count > 0 && has_input(); --count, --zlib_.avail_in) ++zlib_.next_in;
  }

  Stream& owner_;
  Index spacing_;
  z_stream zlib_{};
  std::string input_;
  Index produced_ = 0;
  bool is_raw_ = false;
  bool has_ended_ = false;
};

Stream::Stream(StoredFile file, Compression compression, Index spacing, Index read_bytes)
    : file_(std::move(file)), read_bytes_(read_bytes) {
  buffer_ = read_stored();
  if (compression == Compression::none || !is_gzipped(buffer_)) return;
  inflater_ = std::make_unique<Inflater>(*this, std::exchange(buffer_, {}), spacing);
}

Stream::Stream(StoredFile file, const AccessPoint& point, Index read_bytes)
    : file_(std::move(file)),
      read_bytes_(read_bytes),
      stored_position_(point.stored_offset - (point.spare_bits > 0 ? 1 : 0)),
      position_(point.offset) {
  inflater_ = std::make_unique<Inflater>(*this, read_stored(), 0);
  inflater_->resume(point);
}

Stream::~Stream() = default;

std::string Stream::read_stored() {
  const Range bytes{stored_position_, std::min(stored_position_ + read_bytes_, file_.size)};
  if (bytes.size() <= 0) return {};
  stored_position_ = bytes.end;
  return file_.read(bytes);
}

bool Stream::refill() {
  buffer_.erase(buffer_.begin(), buffer_.begin() + std::exchange(taken_, 0));
  if (inflater_) return inflater_->inflate_some(buffer_);
  const std::string more = read_stored();
  buffer_ += more;
  return !more.empty();
}

std::string_view Stream::peek(Index count) {
  while (std::ssize(buffered()) < count && refill()) {
  }
  return buffered().substr(0, count);
}

bool Stream::skip(Index count) {
  while (true) {
    const Index step = std::min(count, std::ssize(buffered()));
    taken_ += step;
    position_ += step;
    count -= step;
    if (count == 0) return true;
    if (!refill()) return false;
  }
}

}  // namespace trainerd::inline data
