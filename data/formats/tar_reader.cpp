#include "data/formats/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <utility>

#include "base/text.h"

namespace trainerd::inline data {

constexpr Index kBlockBytes = 512;
constexpr Index kArchivePieceBytes = 1 << 16;
constexpr Index kMaxMemberBytes = Index{1} << 43;

TarReader::TarReader(Stream& stream, ScanBuilder& builder)
    : stream_(stream), builder_(builder), archive_(archive_read_new(), archive_read_free) {
  archive_read_support_format_tar(archive_.get());
  // Without these options, a damaged first header or a run of zeros would hide all later members.
  archive_read_set_format(archive_.get(), ARCHIVE_FORMAT_TAR);
  archive_read_set_format_option(archive_.get(), "tar", "read_concatenated_archives", "1");
  archive_read_set_format_option(archive_.get(), "tar", "mac-ext", nullptr);
  const auto read_callback = [](archive* /*archive*/, void* reader,
                                const void** bytes) -> la_ssize_t {
    TarReader& self = *static_cast<TarReader*>(reader);
    try {
      self.stream_.skip(self.peeked_bytes_);
      const std::string_view piece = self.stream_.peek(kArchivePieceBytes);
      self.find_zeros(piece);
      *bytes = piece.data();
      return self.peeked_bytes_ = std::ssize(piece);
    } catch (...) {
      self.storage_error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  if (archive_read_open(archive_.get(), this, nullptr, read_callback, nullptr) != ARCHIVE_OK)
    stop_at_damage();
}

std::optional<TarReader::Member> TarReader::next() {
  for (bool is_resyncing = false; !has_ended_;) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    const Index header = round_up(last_member_.end, kBlockBytes);
    if (!is_resyncing) check_zeros(header, status == ARCHIVE_EOF);
    if (status == ARCHIVE_RETRY) {
      if (!std::exchange(is_resyncing, true))
        builder_.add_error(header, "has a damaged tar header");
      continue;
    }
    // Blocks of zeros end an archive, so one without them was truncated between two members.
    const Index position = archive_filter_bytes(archive_.get(), 0);
    if (status == ARCHIVE_EOF && position > header && !storage_error_) {
      stream_.skip_rest();
      break;
    }
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
      if (!is_resyncing) last_member_.begin = std::min(header, position);
      stop_at_damage();
      if (is_resyncing) builder_.scan.errors.pop_back();
      break;
    }
    is_resyncing = false;
    const Index size = std::clamp<Index>(archive_entry_size(entry), 0, kMaxMemberBytes);
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr) path = archive_entry_pathname_utf8(entry);
    if (archive_entry_sparse_count(entry) > 0) {
      last_member_ = {position, position};
      builder_.add_error(position, "is a sparse file");
      continue;
    }
    last_member_ = {position, position + size};
    if (!stream_.may_reach(last_member_.end)) {
      stop_at_damage();
    } else if (archive_entry_hardlink(entry) != nullptr ||
               archive_entry_filetype(entry) == AE_IFLNK) {
      if (path != nullptr && is_named_like_image(path))
        builder_.add_error(header, "is a link, not an image");
    } else if (archive_entry_filetype(entry) == AE_IFREG && path != nullptr) {
      return Member{path, last_member_};
    }
  }
  has_ended_ = true;
  return std::nullopt;
}

std::string TarReader::read(Index count) {
  std::string bytes(has_ended_ ? 0 : count, '\0');
  if (bytes.empty()) return bytes;
  const la_ssize_t filled = archive_read_data(archive_.get(), bytes.data(), bytes.size());
  if (filled < 0) stop_at_damage();
  bytes.resize(std::max<Index>(filled, 0));
  return bytes;
}

void TarReader::find_zeros(std::string_view piece) {
  for (Index at = 0; at + kBlockBytes <= std::ssize(piece); at += kBlockBytes) {
    if (piece.substr(at, kBlockBytes).find_first_not_of('\0') != std::string_view::npos) continue;
    const Index begin = stream_.position() + at;
    if (zeros_.empty() || zeros_.back().end != begin) zeros_.push_back({begin, begin});
    zeros_.back().end += kBlockBytes;
  }
}

// Two blocks of zeros end an archive, writers pad them to a whole record, and another archive may
// follow. Any other run of zeros has overwritten members.
void TarReader::check_zeros(Index header, bool is_last) {
  constexpr Index kClosingBytes = 2 * kBlockBytes;
  constexpr Index kRecordBytes = 20 * kBlockBytes;
  constexpr Index kLargestRecordBytes = 128 * kBlockBytes;
  while (!zeros_.empty() && zeros_.front().end <= header) zeros_.pop_front();
  if (zeros_.empty() || zeros_.front().begin > header) return;
  const Index end = zeros_.front().end;
  const bool is_padding = is_last ? end - header <= kClosingBytes + kLargestRecordBytes
                                  : end == header + kClosingBytes ||
                                        end == round_up(header + kClosingBytes, kRecordBytes);
  if (is_padding) return;
  builder_.add_error(header, fmt::format("has only zeros for {}", format_bytes(end - header)));
}

void TarReader::stop_at_damage() {
  if (storage_error_) std::rethrow_exception(storage_error_);
  has_ended_ = true;
  const bool is_truncated = !stream_.may_reach(last_member_.end) ||
                            std::ssize(stream_.peek(peeked_bytes_ + 1)) <= peeked_bytes_;
  stream_.skip_rest();
  builder_.add_error(last_member_.begin,
                     is_truncated ? "is truncated" : "is damaged, so the rest is skipped");
}

}  // namespace trainerd::inline data
