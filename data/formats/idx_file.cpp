#include "data/formats/idx_file.h"

#include <zlib.h>

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "data/storage/spill.h"

namespace trainerd {
namespace {

constexpr std::uint8_t kUnsignedByteType = 0x08;
constexpr std::uint8_t kLastType = 0x0E;
constexpr Index kMostSpilledBytes = 256 << 20;

// zlib passes a file that is not gzipped through unchanged.
class Stream {
 public:
  explicit Stream(const Path& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) throw BadInput("cannot read {}: {}", path.string(), system_error_text());
    gzbuffer(file_.get(), 1 << 17);
  }

  // Fills `into` unless the data ends first. Returns the number of bytes read.
  Index read(std::span<std::uint8_t> into) {
    const auto count = static_cast<Index>(gzfread(into.data(), 1, into.size(), file_.get()));
    if (status() == Z_ERRNO) {
      throw BadInput("cannot read {}: {}", path_.string(), system_error_text());
    }
    is_cut_short_ |= status() == Z_BUF_ERROR;  // zlib 1.3.2 forgets it at the next read.
    if (status() != Z_OK && !is_cut_short_) {
      throw BadInput("{} is damaged: it fails gzip's checks. Fetch it again", path_.string());
    }
    return count;
  }

  bool is_cut_short() const { return is_cut_short_; }
  // Deflate shrinks nothing by more than 1,032 to 1.
  Index most_bytes() {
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
  bool is_cut_short_ = false;
};

// What a failed download is likely to be, by its first bytes.
std::string_view impostor(std::string_view start) {
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  if (trim(start).starts_with('<')) return "a web page (HTML), as a failed download leaves";
  if (start.starts_with("version http")) return "a Git LFS pointer";
  if (start.starts_with("\x1F\x8B")) return "gzipped twice";
  if (start.starts_with("PK")) return "a zip archive";
  return "in some other format";
}

[[noreturn]] void refuse_as_cut(const Path& path, std::string_view where) {
  throw BadInput("{} is cut short: {}. Fetch it again", path.string(), where);
}

std::vector<Index> read_header(Stream& stream, const Path& path) {
  std::array<std::uint8_t, 256> start{};
  const Index magic_bytes = stream.read(std::span(start).first(4));
  if (magic_bytes < 4) refuse_as_cut(path, magic_bytes == 0 ? "it is empty" : "it has no header");
  const std::uint8_t type = start[2];
  if (start[0] != 0 || start[1] != 0 || type < kUnsignedByteType || type > kLastType) {
    const auto length = static_cast<std::size_t>(4 + stream.read(std::span(start).subspan(4)));
    throw BadInput("{} is not an IDX file: it is {}. Fetch it again", path.string(),
                   impostor({reinterpret_cast<const char*>(start.data()), length}));
  }
  if (type != kUnsignedByteType) {
    throw BadInput("{} holds values of IDX type {:#04x}. Only unsigned bytes (0x08) can be read",
                   path.string(), type);
  }
  std::vector<Index> dims(start[3]);
  for (Index& dim : dims) {
    std::array<std::uint8_t, 4> big_endian{};
    if (stream.read(big_endian) < 4) refuse_as_cut(path, "it ends inside its header");
    for (const std::uint8_t byte : big_endian) dim = dim << 8 | byte;
  }
  return dims;
}

}  // namespace

IdxFile read_idx_file(const Path& path, Index most_bytes, const Path& spill_folder) {
  Stream stream(path);
  const std::vector<Index> dims = read_header(stream, path);
  const std::string promise = fmt::format("its header promises {} bytes", join(dims, " x "));
  double bytes = 1;  // The product of a damaged header overflows an integer.
  for (const Index dim : dims) bytes *= static_cast<double>(dim);
  if (bytes > static_cast<double>(stream.most_bytes())) {
    refuse_as_cut(
        path, fmt::format("{}, but the file has {}", promise, std::filesystem::file_size(path)));
  }
  const auto size = static_cast<Index>(bytes);
  const bool is_tight = size > most_bytes / 8 && size <= kMostSpilledBytes && !spill_folder.empty();
  std::optional<Spill> spill = is_tight ? Spill::in(spill_folder, size) : std::nullopt;
  if (size > most_bytes && !spill) {
    throw BadInput("{} needs {} of memory in each rank, but only {} is free for it", path.string(),
                   format_bytes(size), format_bytes(most_bytes));
  }

  IdxFile file{path, dims, spill ? spill->map() : Pages(size), spill.has_value()};
  const Index count =
      spill ? spill->fill([&](std::span<std::uint8_t> block) { return stream.read(block); })
            : stream.read(file.storage.as<std::uint8_t>());
  if (count < size) refuse_as_cut(path, fmt::format("{}, but only {} follow", promise, count));
  std::array<std::uint8_t, 1> extra{};
  if (stream.read(extra) > 0) {
    throw BadInput("{} is too long: {}, but more follow at offset {}", path.string(), promise,
                   file.offset_of(size));
  }
  if (stream.is_cut_short()) refuse_as_cut(path, "it ends before gzip's checksum");
  return file;
}

}  // namespace trainerd
