// A TFRecord file is a bare run of records: a length, its checksum, a payload and its checksum.

#include <cstring>

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/text.h"
#include "data/example.pb.h"
#include "data/formats/shard.h"
#include "data/image/decode.h"

namespace trainerd {
namespace {

constexpr Index kHeaderBytes = 12;
constexpr Index kChecksumBytes = 4;

template <class Number>
Number number_at(std::string_view bytes, Index offset) {
  Number number{};
  std::memcpy(&number, &bytes[offset], sizeof number);
  return number;
}

// `bytes` end with the checksum of the rest.
bool is_intact(std::string_view bytes) {
  const Index length = std::ssize(bytes) - kChecksumBytes;
  return masked_crc32c(bytes_of(bytes.substr(0, length))) ==
         number_at<std::uint32_t>(bytes, length);
}

// The first of these that the example has.
const wire::Feature& feature(const wire::Example& example,
                             std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    for (const wire::Features::Entry& entry : example.features().feature()) {
      if (entry.key() == key) return entry.value();
    }
  }
  return wire::Feature::default_instance();
}

std::string_view first_text(const wire::Feature& feature) {
  if (feature.bytes_list().value().empty()) return {};
  return feature.bytes_list().value(0);
}

Label label_of(const wire::Example& example) {
  const wire::Feature& label = feature(example, {"image/class/label", "label", "class", "target"});
  if (label.int64_list().value().empty()) return Label::of(first_text(label));
  if (label.int64_list().value(0) < 0) return {};
  const std::string_view name =
      first_text(feature(example, {"image/class/synset", "image/class/text"}));
  return {label.int64_list().value(0), as_utf8(std::string(name))};
}

class Scanner {
 public:
  explicit Scanner(Stream& stream) : stream_(stream) {}

  Scan run() && {
    while (!stream_.peek(1).empty()) {
      const Index offset = stream_.position();
      try {
        take_record();
      } catch (const BadRecord& fault) {
        builder_.add_flaw(offset, fault.what());
      }
    }
    return std::move(builder_.scan);
  }

 private:
  void take_record() {
    const std::string_view header = stream_.peek(kHeaderBytes);
    if (std::ssize(header) < kHeaderBytes) end_early();
    if (!is_intact(header)) {
      const Index start = stream_.position();
      find_next_header();
      throw BadRecord("has a length that fails its checksum, which loses {}",
                      format_bytes(stream_.position() - start));
    }
    const auto length = number_at<std::uint64_t>(header, 0);
    if (length > kMostImageBytes) {
      find_next_header();
      throw BadRecord("claims {} bytes, and a record's limit is {}", length,
                      format_bytes(kMostImageBytes));
    }
    const Index size = kHeaderBytes + static_cast<Index>(length) + kChecksumBytes;
    if (!stream_.may_reach(stream_.position() + size) || std::ssize(stream_.peek(size)) < size)
      end_early();
    const std::string_view body = stream_.peek(size).substr(kHeaderBytes);
    const Index offset = stream_.position() + kHeaderBytes;
    stream_.skip(size);
    if (!is_intact(body)) throw BadRecord("fails its checksum");
    take_example(body.substr(0, length), offset);
  }

  void take_example(std::string_view payload, Index offset) {
    if (!example_.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
      throw BadRecord("is no tf.Example");
    }
    const std::string_view image = first_text(feature(example_, {"image/encoded", "image"}));
    if (image.empty()) throw BadRecord("has neither an image/encoded nor an image feature");
    const auto* found = static_cast<const char*>(
        memmem(payload.data(), payload.size(), image.data(), image.size()));
    const Index begin = offset + (found - payload.data());
    builder_.add_image(label_of(example_), {begin, begin + std::ssize(image)},
                       crc32c(bytes_of(image)));
  }

  void find_next_header() {
    constexpr Index kPieceBytes = 1 << 16;
    for (stream_.skip(1);;) {
      const std::string_view piece = stream_.peek(kPieceBytes);
      Index start = 0;
      for (; start + kHeaderBytes <= std::ssize(piece); ++start) {
        const auto length = number_at<std::uint64_t>(piece, start);
        if (length > 0 && length <= kMostImageBytes && is_tfrecord(piece.substr(start))) break;
      }
      const bool is_found = start + kHeaderBytes <= std::ssize(piece);
      const bool is_last = std::ssize(piece) < kPieceBytes;
      stream_.skip(!is_found && is_last ? std::ssize(piece) : start);
      if (is_found || is_last) return;
    }
  }

  [[noreturn]] void end_early() {
    stream_.skip_rest();
    throw BadRecord("is cut short");
  }

  Stream& stream_;
  wire::Example example_;
  ScanBuilder builder_{Scan::Format::tfrecord};
};

}  // namespace

bool is_tfrecord(std::string_view start) {
  return std::ssize(start) >= kHeaderBytes && is_intact(start.substr(0, kHeaderBytes));
}

Scan scan_tfrecord(Stream& stream) { return Scanner(stream).run(); }

}  // namespace trainerd
