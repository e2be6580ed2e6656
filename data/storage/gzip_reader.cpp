#include "data/storage/gzip_reader.h"

namespace trainerd::inline data {

// Each cursor holds about 0.4 MiB: one read, some decompressed content and zlib's window.
constexpr std::size_t kMaxCursors = 160;
constexpr Index kReadBytes = 1 << 18;
constexpr Index kCompressedBytes = 1 << 14;

std::unique_ptr<Stream> GzipReader::take_cursor(Index id, Range positions) {
  const std::lock_guard lock(mutex_);
  auto best = cursors_.end();
  for (auto cursor = cursors_.begin(); cursor != cursors_.end(); ++cursor) {
    const Index position = cursor->stream->position();
    if (cursor->id != id || position < positions.begin || position >= positions.end) continue;
    positions.begin = position;
    best = cursor;
  }
  if (best == cursors_.end()) return nullptr;
  std::unique_ptr<Stream> stream = std::move(best->stream);
  cursors_.erase(best);
  return stream;
}

std::string GzipReader::read(Index id, const StoredFile& file, std::span<const AccessPoint> points,
                             Range bytes) {
  const AccessPoint& point = *std::prev(std::ranges::upper_bound(
      points.begin() + 1, points.end(), bytes.begin, {}, &AccessPoint::offset));
  std::unique_ptr<Stream> stream = take_cursor(id, {point.offset, bytes.begin + 1});
  if (!stream) stream = std::make_unique<Stream>(file, point, kReadBytes);

  std::string content;
  content.reserve(bytes.size());
  stream->skip(bytes.begin - stream->position());
  while (stream->position() < bytes.end) {
    const std::string_view more =
        stream->peek(std::min(kCompressedBytes, bytes.end - stream->position()));
    if (more.empty()) return content;
    content += more;
    stream->skip(std::ssize(more));
  }
  const std::lock_guard lock(mutex_);
  cursors_.push_front({id, std::move(stream)});
  if (cursors_.size() > kMaxCursors) cursors_.pop_back();
  return content;
}

}  // namespace trainerd::inline data
