#include "models/safetensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bf16.h"
#include "base/checksum.h"
#include "base/direct_write.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr Index kLengthBytes = 8;
constexpr Index kMostHeaderBytes = Index{16} << 20;
constexpr const char* kMetadataKey = "__metadata__";

float from_fp16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 0x1F;
  const auto digits = static_cast<float>((bits & 0x3FF) | (exponent > 0 ? 0x400 : 0));
  const float value = exponent == 0x1F ? INFINITY : std::ldexp(digits, std::max(exponent, 1) - 25);
  return bits >> 15 == 0 ? value : -value;
}

File open_as_input(const Path& path) {
  try {
    File file = File::for_reading(path);
    if (std::filesystem::is_directory(path)) throw BadInput("{} is a folder", path.string());
    return file;
  } catch (const Failure& error) {
    throw BadInput("{}", error.what());
  }
}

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
  write_past_cache(atomic.file(), pieces);
  atomic.publish();
}

SafetensorsReader::SafetensorsReader(const Path& path) : file_(open_as_input(path)) {
  const Index size = file_.size();
  if (size < kLengthBytes) refuse("it is too short to have a header");
  Index length = 0;
  file_.read_exactly(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 0 || length > kMostHeaderBytes) refuse("it does not start with a header's length");
  if (kLengthBytes + length > size) refuse("it ends inside its header");
  header_.resize(kLengthBytes + length);
  file_.read_exactly(0, std::as_writable_bytes(std::span(header_)));
  parse_header();

  std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.bytes.begin, a.bytes.end) < std::pair(b.bytes.begin, b.bytes.end);
  });
  const Index start = std::ssize(header_);
  Index end = 0;
  for (Entry& entry : entries_) {
    if (entry.bytes.begin != end || entry.bytes.end < end)
      refuse("its tensors overlap or leave gaps");
    end = entry.bytes.end;
    if (end > size - start) refuse(fmt::format("it ends inside the tensor {}", entry.name));
    entry.bytes = {start + entry.bytes.begin, start + end};
  }
  if (start + end != size) refuse("it has bytes after its last tensor");
}

void SafetensorsReader::parse_header() {
  const auto limit_depth = [this](int depth, auto /*event*/, const auto& /*value*/) {
    if (depth > 3) refuse("its header is nested too deeply");
    return true;
  };
  try {
    const auto header = nlohmann::json::parse(header_.substr(kLengthBytes), limit_depth);
    for (const auto& [name, value] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name == kMetadataKey) {
        if (!value.is_null()) metadata_ = value.get<Metadata>();
        continue;
      }
      const auto& offsets = value.at("data_offsets");
      entries_.push_back({name,
                          value.at("shape").get<std::vector<Index>>(),
                          value.at("dtype").get<std::string>(),
                          {offsets.at(0).get<Index>(), offsets.at(1).get<Index>()}});
    }
  } catch (const nlohmann::json::exception&) {
    refuse("its header is not a JSON table of tensors");
  }
}

void SafetensorsReader::refuse(std::string_view why) const {
  throw BadInput("{} is not a whole safetensors file: {}", path().string(), why);
}

const SafetensorsReader::Entry* SafetensorsReader::find(std::string_view name) const {
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.name == name; });
  return found == entries_.end() ? nullptr : &*found;
}

void SafetensorsReader::read(const std::string& name, const std::vector<Index>& dims,
                             std::span<float> values) {
  const Entry* entry = find(name);
  if (entry == nullptr) throw BadInput("{} lacks the model's tensor {}", path().string(), name);
  const bool is_half = entry->type == "F16" || entry->type == "BF16";
  if (entry->dims != dims || (entry->type != "F32" && !is_half)) {
    throw BadInput("{} has {} as {} [{}], but the model needs F32 [{}]", path().string(), name,
                   entry->type, join(entry->dims, ", "), join(dims, ", "));
  }
  if (entry->bytes.size() != std::ssize(values) * (is_half ? 2 : kFloatBytes)) {
    refuse(fmt::format("the length of {} disagrees with its shape", name));
  }
  if (!is_half) return read_bytes(entry->bytes.begin, std::as_writable_bytes(values));
  std::vector<std::uint16_t> halves(values.size());
  read_bytes(entry->bytes.begin, std::as_writable_bytes(std::span(halves)));
  std::ranges::transform(halves, values.begin(), entry->type == "F16" ? from_fp16 : from_bf16);
}

}  // namespace trainerd
