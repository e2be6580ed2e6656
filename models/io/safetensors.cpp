#include "models/io/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json_depth.h"
#include "base/text.h"

namespace trainerd::inline models {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr Index kLengthBytes = 8;
constexpr Index kMaxHeaderBytes = Index{16} << 20;
constexpr const char* kMetadataKey = "__metadata__";

}  // namespace

std::string safetensors_header(std::span<const TensorView> tensors, const Metadata& metadata) {
  nlohmann::json header{{kMetadataKey, metadata}};
  std::size_t offset = 0;
  for (const TensorView& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.type},
                           {"shape", tensor.dims},
                           {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  const Index length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

void write_safetensors(const Path& path, std::span<const TensorView> tensors,
                       const Metadata& metadata) {
  AtomicFile atomic(path);
  const std::string header = safetensors_header(tensors, metadata);
  std::vector<std::span<const std::byte>> pieces{bytes_of(header)};
  for (const TensorView& tensor : tensors) pieces.push_back(tensor.bytes);
  write_direct(atomic.file(), pieces);
  atomic.publish();
}

SafetensorsReader::SafetensorsReader(const Path& path)
    : TensorFile(path), file_(open_as_input(path)) {
  const Index size = file_.size();
  if (size < kLengthBytes) refuse("it is too short to have a header");
  Index length = 0;
  file_.read_exactly(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 0 || length > kMaxHeaderBytes) refuse("it does not start with a header's length");
  if (kLengthBytes + length > size) refuse("it ends inside its header");
  header_.resize(kLengthBytes + length);
  file_.read_exactly(0, std::as_writable_bytes(std::span(header_)));
  parse_header();

  std::ranges::sort(entries_, {},
                    [](const Entry& e) { return std::pair(e.bytes.begin, e.bytes.end); });
  const Index start = std::ssize(header_);
  Index end = 0;
  for (Entry& entry : entries_) {
    if (entry.bytes.begin != end || entry.bytes.end < end)
      refuse("its tensors overlap or leave gaps");
    end = entry.bytes.end;
    if (end > size - start) refuse("it ends inside the tensor " + printable(entry.name));
    entry.bytes = {start + entry.bytes.begin, start + end};
    add(entry);
  }
  if (start + end != size) refuse("it has bytes after its last tensor");
}

void SafetensorsReader::parse_header() {
  const std::string_view text = std::string_view(header_).substr(kLengthBytes);
  if (json_depth(text) > 3) refuse("its header is nested too deeply");
  try {
    const auto header = nlohmann::json::parse(text);
    for (const auto& [name, value] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name == kMetadataKey) {
        if (!value.is_null()) set_metadata(value.get<Metadata>());
        continue;
      }
      const auto& offsets = value.at("data_offsets");
      entries_.push_back({{name, value.at("shape").get<std::vector<Index>>(),
                           value.at("dtype").get<std::string>()},
                          {offsets.at(0).get<Index>(), offsets.at(1).get<Index>()}});
    }
  } catch (const nlohmann::json::exception&) {
    refuse("its header is not a JSON table of tensors");
  }
}

void SafetensorsReader::refuse(std::string_view why) const {
  throw BadInput("{} is not a valid safetensors file: {}", path().string(), why);
}

void SafetensorsReader::read_values(Index index, std::span<float> values) {
  const Entry& entry = entries_[index];
  if (entry.bytes.size() != std::ssize(values) * float_type_bytes(entry.type))
    refuse(fmt::format("the length of {} disagrees with its shape", entry.name));
  if (entry.type == "F32") return read_bytes(entry.bytes.begin, std::as_writable_bytes(values));
  std::vector<std::byte> bytes(entry.bytes.size());
  read_bytes(entry.bytes.begin, bytes);
  to_floats(entry.type, bytes, values);
}

}  // namespace trainerd::inline models
