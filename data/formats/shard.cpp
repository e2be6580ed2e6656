#include "data/formats/shard.h"

#include "base/encoding.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

// This recognizes what a failed download or a wrong writer option leaves in place of a shard.
const char* describe_foreign_content(std::string_view start) {
  const std::string text = lower_case(trim(start));
  if (start.find('\0') == std::string_view::npos) {
    if (text.starts_with("<!doctype") || text.starts_with("<html") || text.starts_with("<?xml")) {
      return "is a web page. Download the shard again";
    }
    if (text.starts_with("version https://git-lfs"))
      return "is a Git LFS pointer. Run `git lfs pull`";
  }
  const bool is_zlib = is_among(start.substr(0, 2), {"x\x01", "x\x9c", "x\xda"});
  // A TFRecord may start with the same two bytes, but the upper half of its length is zero.
  if (!is_zlib || start.size() < 8 || start.substr(4, 4) == std::string(4, '\0')) return nullptr;
  return "is compressed with zlib, but only gzip is supported";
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
  // A CIFAR batch has no magic number, so a short file also needs the extension "bin".
  const bool has_enough_data = std::ssize(start) == kCifarSniffBytes &&
                               start.find_first_not_of('\0') != std::string_view::npos;
  const bool may_be_batch = has_enough_data || extension_of(name) == "bin";
  return may_be_batch && cifar_label_bytes(start) > 0 ? Scan::Format::cifar : Scan::Format::none;
}

Scan scan_shard(Stream& stream, std::string_view name, const ShardFields& fields) {
  ScanBuilder builder(shard_format(stream, name));
  Scan& scan = builder.scan;
  if (scan.format == Scan::Format::none) return {};
  if (const char* what = scan.format == Scan::Format::cifar
                             ? nullptr
                             : describe_foreign_content(stream.peek(64))) {
    builder.add_error(0, what);
    return std::move(scan);
  }
  if (scan.format == Scan::Format::cifar) scan_cifar(stream, 0, Split::unnamed, builder);
  if (scan.format == Scan::Format::tfrecord) scan = scan_tfrecord(stream, fields);
  if (scan.format == Scan::Format::tar) scan = scan_tar(stream, name, fields);
  const bool is_reported = !scan.errors.empty() && scan.errors.back().message == stream.damage();
  if (!stream.damage().empty() && !is_reported)
    builder.add_error(stream.position(), std::string(stream.damage()));
  if (stream.position() == 0 && scan.errors.empty()) builder.add_error(0, "is empty");
  scan.access_points = stream.take_access_points();
  return std::move(scan);
}

bool is_class_list(std::string_view name) {
  return is_among(lower_case(name),
                  {"classes.txt", "label.labels.txt", "batches.meta.txt", "fine_label_names.txt"});
}

namespace {

// Lines such as "2 dog" or "2,dog" state their own positions, perhaps below a header.
std::optional<std::vector<std::string>> in_order_of_indices(const std::vector<std::string>& lines) {
  std::map<Index, std::string> by_index;
  for (const std::string& line : lines) {
    const std::size_t end = line.find_first_of(" \t,;:");
    const std::optional<Index> index = parse_number<Index>(line.substr(0, end));
    if (end == std::string::npos) return std::nullopt;
    const bool is_header = !index && &line == lines.data() && line[end] != ' ';
    if (!is_header && !(index && by_index.emplace(*index, line).second)) return std::nullopt;
  }
  if (by_index.size() < 2) return std::nullopt;
  const Index first = by_index.begin()->first;
  if (first < 0 || first > 1 || by_index.rbegin()->first - first + 1 != std::ssize(by_index))
    return std::nullopt;
  std::vector<std::string> ordered;
  ordered.reserve(by_index.size());
  for (const auto& [index, line] : by_index) ordered.push_back(line);
  return ordered;
}

}  // namespace

std::vector<std::string> class_list(std::string text) {
  std::vector<std::string> names;
  for (const std::string& line : split(as_utf8(plain_text(std::move(text)).value_or("")), '\n')) {
    if (!trim(line).empty()) names.emplace_back(trim(line));
  }
  return in_order_of_indices(names).value_or(names);
}

}  // namespace trainerd::inline data
