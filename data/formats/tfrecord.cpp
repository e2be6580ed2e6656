// Each record of a TFRecord file holds a length, its checksum, a payload and its checksum.

#include <cstring>

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/text.h"
#include "data/example.pb.h"
#include "data/formats/shard.h"
#include "data/image/decode.h"

namespace trainerd::inline data {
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

// This returns the feature for the first of `keys` that the example has.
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

// The result is nothing if the example lacks the feature.
std::optional<Label> label_in(const wire::Example& example, std::string_view key) {
  const wire::Feature& label = feature(example, {key});
  const int count = label.int64_list().value_size() + label.bytes_list().value_size();
  if (count == 0) return std::nullopt;
  if (count > 1) {
    throw BadInput(
        "the feature '{}' has {} values in one example, but multi-label and one-hot labels are not "
        "supported in a TFRecord. --label_column chooses another feature",
        printable(key), count);
  }
  if (label.int64_list().value().empty()) return Label::of(first_text(label));
  return Label::of(std::to_string(label.int64_list().value(0)));
}

class TfRecordScanner {
 public:
  TfRecordScanner(Stream& stream, const ShardFields& flags) : stream_(stream), flags_(flags) {}

  Scan run() && {
    while (!stream_.peek(1).empty()) {
      const Index offset = stream_.position();
      try {
        scan_record();
      } catch (const BadRecord& error) {
        builder_.add_error(offset, error.what());
      }
    }
    return std::move(builder_.scan);
  }

 private:
  void scan_record() {
    const std::string_view header = stream_.peek(kHeaderBytes);
    if (std::ssize(header) < kHeaderBytes) throw_truncated();
    if (!is_intact(header)) {
      const Index start = stream_.position();
      find_next_header();
      throw BadRecord("has a length that fails its checksum, so {} is skipped",
                      format_bytes(stream_.position() - start));
    }
    const auto length = number_at<std::uint64_t>(header, 0);
    if (length > kMaxImageBytes) {
      find_next_header();
      throw BadRecord("claims {} bytes, but a record's limit is {}", length,
                      format_bytes(kMaxImageBytes));
    }
    const Index size = kHeaderBytes + static_cast<Index>(length) + kChecksumBytes;
    if (!stream_.may_reach(stream_.position() + size) || std::ssize(stream_.peek(size)) < size)
      throw_truncated();
    const std::string_view body = stream_.peek(size).substr(kHeaderBytes);
    const Index offset = stream_.position() + kHeaderBytes;
    stream_.skip(size);
    if (!is_intact(body)) throw BadRecord("fails its checksum");
    scan_example(body.substr(0, length), offset);
  }

  void scan_example(std::string_view payload, Index offset) {
    if (!example_.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
      throw BadRecord("is not a tf.Example");
    }
    const std::string_view image =
        first_text(flags_.image.empty() ? feature(example_, {"image/encoded", "image"})
                                        : feature(example_, {flags_.image}));
    if (image.empty() && !flags_.image.empty()) {
      throw BadRecord("has no image in the feature '{}'", printable(flags_.image));
    }
    if (image.empty()) throw BadRecord("has neither an image/encoded nor an image feature");
    const auto* found = static_cast<const char*>(
        memmem(payload.data(), payload.size(), image.data(), image.size()));
    const Index begin = offset + (found - payload.data());
    builder_.add_image(example_label(offset), {begin, begin + std::ssize(image)},
                       crc32c(bytes_of(image)));
  }

  Label example_label(Index offset) {
    std::vector<LabelField> fields;
    const auto add = [&](const std::string& key) {
      if (const std::optional<Label> label = label_in(example_, key))
        fields.push_back({key, *label});
    };
    if (flags_.label.empty()) {
      for (const char* key : {"image/class/label", "label", "class", "target"}) add(key);
    } else {
      add(flags_.label);
    }
    if (fields.empty()) return {};
    Label label = chooser_.choose(fields, fmt::format("at offset {}", offset - kHeaderBytes));
    // These names belong to the usual label, and not to another feature that a flag chooses.
    if (label.number && (flags_.label.empty() || flags_.label == "image/class/label")) {
      const wire::Feature& name = feature(example_, {"image/class/synset", "image/class/text"});
      label.name = as_utf8(std::string(first_text(name)));
    }
    return label;
  }

  void find_next_header() {
    constexpr Index kPieceBytes = 1 << 16;
    for (stream_.skip(1);;) {
      const std::string_view piece = stream_.peek(kPieceBytes);
      Index start = 0;
      for (; start + kHeaderBytes <= std::ssize(piece); ++start) {
        const auto length = number_at<std::uint64_t>(piece, start);
        if (length > 0 && length <= kMaxImageBytes && is_tfrecord(piece.substr(start))) break;
      }
      const bool is_found = start + kHeaderBytes <= std::ssize(piece);
      const bool is_last = std::ssize(piece) < kPieceBytes;
      stream_.skip(!is_found && is_last ? std::ssize(piece) : start);
      if (is_found || is_last) return;
    }
  }

  [[noreturn]] void throw_truncated() {
    stream_.skip_rest();
    throw BadRecord("is truncated");
  }

  Stream& stream_;
  const ShardFields& flags_;
  LabelChooser chooser_;
  wire::Example example_;
  ScanBuilder builder_{Scan::Format::tfrecord};
};

}  // namespace

bool is_tfrecord(std::string_view start) {
  return std::ssize(start) >= kHeaderBytes && is_intact(start.substr(0, kHeaderBytes));
}

Scan scan_tfrecord(Stream& stream, const ShardFields& fields) {
  return TfRecordScanner(stream, fields).run();
}

}  // namespace trainerd::inline data
