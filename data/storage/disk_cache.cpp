#include "data/storage/disk_cache.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <cstring>
#include <map>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

namespace fs = std::filesystem;

using Checksum = std::uint32_t;
constexpr Index kSlotBytes = 1 << 16;
constexpr Index kChunkBytes = kSlotBytes - sizeof(Checksum);
constexpr Index kDiskBlockBytes = 4096;

// All processes share one count of the bytes in use. This object locks it while it lives.
class UsageCounter {
 public:
  explicit UsageCounter(const Path& root) : file_(File::for_updating(root / "usage")) {
    flock(file_.descriptor(), LOCK_EX);
  }
  Index used() {
    Index bytes = 0;
    file_.read_exactly(0, std::as_writable_bytes(std::span(&bytes, 1)));
    return bytes;
  }
  void set(Index bytes) { file_.write_at(0, std::as_bytes(std::span(&bytes, 1))); }

 private:
  File file_;
};

Index disk_bytes_in(const Path& folder) {
  Index bytes = 0;
  for (const Path& group : entries_of(folder)) {
    for (const Path& file : entries_of(group)) {
      struct stat status {};
      if (stat(file.c_str(), &status) == 0) bytes += status.st_blocks * 512;
    }
  }
  return bytes;
}

// The checksum is never 0, so that a hole in the sparse file cannot pass as a chunk of zeros.
Checksum checksum_of(std::string_view chunk, Index number) {
  return crc32c(bytes_of(chunk), static_cast<Checksum>(number)) | 1;
}

class CachedFile {
 public:
  CachedFile(Path path, Index file_bytes) : path_(std::move(path)), file_bytes_(file_bytes) {}

  Range bytes_of_chunks(Range chunks) const {
    return {chunks.begin * kChunkBytes, std::min(chunks.end * kChunkBytes, file_bytes_)};
  }

  // This copies the cached chunks into `content`, and returns a range that covers the missing ones.
  Range load(Range chunks, std::string& content) const {
    std::string slots(chunks.size() * kSlotBytes, '\0');
    try {
      File::for_reading(path_).read_at(chunks.begin * kSlotBytes,
                                       std::as_writable_bytes(std::span(slots)));
    } catch (const Failure&) {
      return chunks;
    }
    Range missing{chunks.end, chunks.end};
    for (Index i = 0; i < chunks.size(); ++i) {
      const Index number = chunks.begin + i;
      const char* slot = &slots[i * kSlotBytes];
      const std::string_view chunk(slot + sizeof(Checksum),
                                   bytes_of_chunks({number, number + 1}).size());
      const Checksum sum = checksum_of(chunk, number);
      if (std::memcmp(slot, &sum, sizeof sum) == 0) {
        chunk.copy(&content[i * kChunkBytes], chunk.size());
      } else {
        missing = {std::min(missing.begin, number), number + 1};
      }
    }
    return missing;
  }

  void store(Range chunks, std::string_view content) const {
    std::string slots;
    for (Index i = 0; i < chunks.size(); ++i) {
      const std::string_view chunk = content.substr(i * kChunkBytes, kChunkBytes);
      const Checksum sum = checksum_of(chunk, chunks.begin + i);
      slots.append(reinterpret_cast<const char*>(&sum), sizeof sum).append(chunk);
    }
    std::error_code ignored;
    fs::create_directories(path_.parent_path(), ignored);
    File::for_updating(path_).write_at(chunks.begin * kSlotBytes, bytes_of(slots));
  }

 private:
  Path path_;
  Index file_bytes_;
};

}  // namespace

DiskCache::DiskCache(const DiskCacheOptions& options, std::string_view dataset_key,
                     Index wanted_bytes)
    : root_(options.folder / "trainerd-cache-v1"),
      folder_(root_ / short_digest(dataset_key)),
      max_bytes_(options.max_bytes) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) throw BadInput("--cache_dir: cannot create {}: {}", root_.string(), error.message());
  fs::last_write_time(folder_, fs::file_time_type::clock::now(), error);
  try {
    make_room(wanted_bytes);
  } catch (const Failure& failure) {
    throw BadInput("--cache_dir: {}", failure.what());
  }
}

void DiskCache::make_room(Index wanted_bytes) const {
  UsageCounter usage(root_);
  std::error_code ignored;
  Index own = disk_bytes_in(folder_);
  if (own > max_bytes_) {
    for (const Path& group : entries_of(folder_)) fs::remove_all(group, ignored);
    own = 0;
  }
  std::multimap<fs::file_time_type, Path, std::greater<>> newest_first;
  for (const Path& other : entries_of(root_)) {
    if (other != folder_ && fs::is_directory(other, ignored)) {
      newest_first.emplace(fs::last_write_time(other, ignored), other);
    }
  }
  Index others = 0;
  for (const auto& [time, other] : newest_first) {
    const Index bytes = disk_bytes_in(other);
    if (others + bytes + std::max(own, wanted_bytes) <= max_bytes_) {
      others += bytes;
    } else {
      fs::remove_all(other, ignored);
    }
  }
  usage.set(own + others);
}

bool DiskCache::reserve(Index bytes) const {
  UsageCounter usage(root_);
  const Index used = usage.used() + bytes;
  if (used <= max_bytes_) usage.set(used);
  return used <= max_bytes_;
}

std::string DiskCache::read(const Path& file, const FileInfo& info, Range bytes,
                            const Fetch& fetch) const {
  if (bytes.size() == 0) return {};
  const std::string name =
      short_digest(fmt::format("{} {} {}", info.size, info.modified_nanoseconds, file.string()));
  const CachedFile copy(folder_ / name.substr(0, 2) / name, info.size);
  const Range chunks{bytes.begin / kChunkBytes, ceil_div(bytes.end, kChunkBytes)};
  const Range whole = copy.bytes_of_chunks(chunks);
  std::string content(whole.size(), '\0');
  if (const Range missing = copy.load(chunks, content); missing.size() > 0) {
    if (is_full_) return fetch(bytes);
    const std::string fetched = fetch(copy.bytes_of_chunks(missing));
    fetched.copy(&content[(missing.begin - chunks.begin) * kChunkBytes], fetched.size());
    try {
      const Index stored = std::ssize(fetched) + missing.size() * Index{sizeof(Checksum)};
      if (reserve(round_up(stored, kDiskBlockBytes))) {
        copy.store(missing, fetched);
      } else if (!is_full_.exchange(true)) {
        log_info(fmt::format("the cache is full at {}. To cache more, raise --cache_size_gb",
                             format_bytes(max_bytes_)));
      }
    } catch (const Failure& failure) {
      if (!is_full_.exchange(true)) {
        log_warning_from_any_rank(fmt::format("{}. No more data will be cached", failure.what()));
      }
    }
  }
  return content.substr(bytes.begin - whole.begin, bytes.size());
}

}  // namespace trainerd::inline data
