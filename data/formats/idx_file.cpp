#include "data/formats/idx_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <zlib.h>

#include <array>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

constexpr std::uint8_t kUnsignedByteType = 0x08;
constexpr std::uint8_t kLastType = 0x0E;
constexpr Index kMaxMappedBytes = 256 << 20;

// zlib passes a file that is not gzipped through unchanged.
class GzFile {
 public:
  explicit GzFile(const Path& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) throw BadInput("cannot read {}: {}", path.string(), system_error_text());
    gzbuffer(file_.get(), 1 << 17);
  }

  // This fills `into` unless the data ends first, and returns the number of bytes read.
  Index read(std::span<std::uint8_t> into) {
    const auto count = static_cast<Index>(gzfread(into.data(), 1, into.size(), file_.get()));
    if (status() == Z_ERRNO) {
      throw BadInput("cannot read {}: {}", path_.string(), system_error_text());
    }
    is_truncated_ |= status() == Z_BUF_ERROR;  // zlib 1.3.2 forgets it at the next read.
    if (status() != Z_OK && !is_truncated_) {
      throw BadInput("{} is damaged: it fails gzip's checks. Download it again", path_.string());
    }
    return count;
  }

  bool is_truncated() const { return is_truncated_; }
  // Deflate shrinks nothing by more than 1,032 to 1.
  Index max_bytes() {
    const auto size = static_cast<Index>(std::filesystem::file_size(path_));
    return gzdirect(file_.get()) != 0 ? size : size * 1032;
  }

 private:
  int status() {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    return code;
  }

  Path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  bool is_truncated_ = false;
};

// This guesses from the first bytes what a failed download has left.
std::string_view describe_wrong_content(std::string_view start) {
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  if (trim(start).starts_with('<')) return "a web page (HTML), probably from a failed download";
  if (start.starts_with("version http")) return "a Git LFS pointer";
  if (start.starts_with("\x1F\x8B")) return "gzipped twice";
  if (start.starts_with("PK")) return "a zip archive";
  return "in some other format";
}

[[noreturn]] void throw_truncated(const Path& path, std::string_view where) {
  throw BadInput("{} is truncated: {}. Download it again", path.string(), where);
}

std::vector<Index> read_header(GzFile& stream, const Path& path) {
  std::array<std::uint8_t, 256> start{};
  const Index magic_bytes = stream.read(std::span(start).first(4));
  if (magic_bytes < 4) throw_truncated(path, magic_bytes == 0 ? "it is empty" : "it has no header");
  const std::uint8_t type = start[2];
  if (start[0] != 0 || start[1] != 0 || type < kUnsignedByteType || type > kLastType) {
    const auto length = static_cast<std::size_t>(4 + stream.read(std::span(start).subspan(4)));
    throw BadInput("{} is not an IDX file: it is {}. Download it again", path.string(),
                   describe_wrong_content({reinterpret_cast<const char*>(start.data()), length}));
  }
  if (type != kUnsignedByteType) {
    throw BadInput("{} holds values of IDX type {:#04x}. Only uint8 (0x08) is supported",
                   path.string(), type);
  }
  std::vector<Index> dims(start[3]);
  for (Index& dim : dims) {
    std::array<std::uint8_t, 4> big_endian{};
    if (stream.read(big_endian) < 4) throw_truncated(path, "it ends inside its header");
    for (const std::uint8_t byte : big_endian) dim = dim << 8 | byte;
  }
  return dims;
}

// The descriptor is invalid if `folder` has no room for `bytes`, or is a RAM disk.
Descriptor create_temporary_file(const Path& folder, Index bytes) {
  std::error_code ignored;
  create_directories(folder, ignored);
  std::string name = folder / "spill-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return file;
  unlink(name.c_str());
  struct statfs disk {};
  const bool is_on_disk = fstatfs(file.number(), &disk) == 0 && disk.f_type != TMPFS_MAGIC;
  if (!is_on_disk || posix_fallocate(file.number(), 0, bytes) != 0) return Descriptor();
  return file;
}

// This copies up to `bytes` and returns their count. It syncs, as dirty pages cannot be evicted.
Index copy_to_file(GzFile& stream, const Descriptor& file, Index bytes) {
  constexpr Index kBlockBytes = 1 << 20;
  std::vector<std::uint8_t> block(kBlockBytes);
  Index done = 0;
  while (const Index count =
             stream.read(std::span(block).first(std::min(kBlockBytes, bytes - done)))) {
    if (pwrite(file.number(), block.data(), count, done) != count ||
        fdatasync(file.number()) != 0) {
      throw Failure("cannot copy the dataset to the cache folder: {}", system_error_text());
    }
    done += count;
  }
  return done;
}

Pages map_file(const Descriptor& file, Index bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.number(), 0);
  if (data == MAP_FAILED) throw Failure("cannot memory-map the dataset: {}", system_error_text());
  madvise(data, bytes, MADV_RANDOM);
  return {data, bytes, [](void* block, std::size_t size) noexcept { munmap(block, size); }};
}

}  // namespace

IdxFile read_idx_file(const Path& path, Index max_bytes, const Path& mmap_folder) {
  GzFile stream(path);
  const std::vector<Index> dims = read_header(stream, path);
  const std::string declared = fmt::format("its header declares {} bytes", join(dims, " x "));
  double bytes = 1;  // The product of a damaged header overflows an integer.
  for (const Index dim : dims) bytes *= static_cast<double>(dim);
  if (bytes > static_cast<double>(stream.max_bytes())) {
    throw_truncated(
        path, fmt::format("{}, but the file has {}", declared, std::filesystem::file_size(path)));
  }
  const auto size = static_cast<Index>(bytes);
  const bool is_memory_tight =
      size > max_bytes / 8 && size <= kMaxMappedBytes && !mmap_folder.empty();
  const Descriptor copy = is_memory_tight ? create_temporary_file(mmap_folder, size) : Descriptor();
  if (size > max_bytes && !copy) {
    throw BadInput("{} needs {} of memory in each rank, but only {} is available", path.string(),
                   format_bytes(size), format_bytes(max_bytes));
  }

  IdxFile file{path, dims, copy ? map_file(copy, size) : Pages(size), static_cast<bool>(copy)};
  const Index count =
      copy ? copy_to_file(stream, copy, size) : stream.read(file.storage.as<std::uint8_t>());
  if (count < size) throw_truncated(path, fmt::format("{}, but only {} follow", declared, count));
  std::array<std::uint8_t, 1> extra{};
  if (stream.read(extra) > 0) {
    throw BadInput("{} is too long: {}, but more follow at offset {}", path.string(), declared,
                   file.offset_of(size));
  }
  if (stream.is_truncated()) throw_truncated(path, "it ends before gzip's checksum");
  return file;
}

}  // namespace trainerd::inline data
