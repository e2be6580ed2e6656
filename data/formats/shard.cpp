#include "data/formats/shard.h"

#include "base/encoding.h"
#include "base/text.h"

namespace trainerd {
namespace {

// What takes a shard's place when a download or a writer's option goes wrong.
const char* impostor(std::string_view start) {
  const std::string text = lower_case(trim(start));
  if (start.find('\0') == std::string_view::npos) {
    if (text.starts_with("<!doctype") || text.starts_with("<html") || text.starts_with("<?xml")) {
      return "is a web page. Download the shard again";
    }
    if (text.starts_with("version https://git-lfs")) return "is only a pointer. Run `git lfs pull`";
  }
  const bool is_zlib = is_among(start.substr(0, 2), {"x\x01", "x\x9c", "x\xda"});
  // The upper half of a TFRecord's length is zero.
  if (!is_zlib || start.size() < 8 || start.substr(4, 4) == std::string(4, '\0')) return nullptr;
  return "is compressed with zlib, and only gzip is read";
}

}  // namespace

Scan::Format shard_format(Stream& stream, std::string_view name) {
  constexpr std::size_t kTarMagicOffset = 257;
  const std::string_view start = stream.peek(kCifarSniffBytes);
  if (is_tfrecord(start)) return Scan::Format::tfrecord;
  if (start.substr(std::min(kTarMagicOffset, start.size())).starts_with("ustar") ||
      is_named_like_tar(name)) {
    return Scan::Format::tar;
  }
  if (is_named_like_shard(name)) return Scan::Format::tfrecord;
  // A batch has no magic number, and a few small bytes prove little.
  const bool is_telling = std::ssize(start) == kCifarSniffBytes &&
                          start.find_first_not_of('\0') != std::string_view::npos;
  const bool may_be_batch = is_telling || extension_of(name) == "bin";
  return may_be_batch && cifar_label_bytes(start) > 0 ? Scan::Format::cifar : Scan::Format::none;
}

Scan scan_shard(Stream& stream, std::string_view name) {
  ScanBuilder builder(shard_format(stream, name));
  Scan& scan = builder.scan;
  if (scan.format == Scan::Format::none) return {};
  if (const char* what = scan.format == Scan::Format::cifar ? nullptr : impostor(stream.peek(64))) {
    builder.add_flaw(0, what);
    return std::move(scan);
  }
  if (scan.format == Scan::Format::cifar) scan_cifar(stream, 0, Split::unnamed, builder);
  if (scan.format == Scan::Format::tfrecord) scan = scan_tfrecord(stream);
  if (scan.format == Scan::Format::tar) scan = scan_tar(stream, name);
  const bool is_told = !scan.flaws.empty() && scan.flaws.back().what == stream.damage();
  if (!stream.damage().empty() && !is_told)
    builder.add_flaw(stream.position(), std::string(stream.damage()));
  if (stream.position() == 0 && scan.flaws.empty()) builder.add_flaw(0, "is empty");
  scan.access_points = stream.take_access_points();
  return std::move(scan);
}

bool is_class_list(std::string_view name) {
  return is_among(lower_case(name),
                  {"classes.txt", "label.labels.txt", "batches.meta.txt", "fine_label_names.txt"});
}

std::vector<std::string> class_list(std::string text) {
  std::vector<std::string> names;
  for (const std::string& line : split(as_utf8(plain_text(std::move(text)).value_or("")), '\n')) {
    if (!trim(line).empty()) names.emplace_back(trim(line));
  }
  return names;
}

}  // namespace trainerd
