#include "models/io/tensor_file.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/bf16.h"
#include "base/error.h"
#include "base/text.h"
#include "models/io/safetensors.h"
#include "models/io/torch_file.h"

namespace trainerd::inline models {
namespace {

static_assert(std::endian::native == std::endian::little);

float from_fp16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 0x1F;
  const auto digits = static_cast<float>((bits & 0x3FF) | (exponent > 0 ? 0x400 : 0));
  const float value = exponent == 0x1F ? INFINITY : std::ldexp(digits, std::max(exponent, 1) - 25);
  return bits >> 15 == 0 ? value : -value;
}

template <class Element, class Convert>
void convert_all(std::span<const std::byte> bytes, std::span<float> values, Convert convert) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Element element{};
    std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
    values[i] = convert(element);
  }
}

// The safetensors reader would refuse these files too, but not for the reason that helps.
void require_weights(const Path& path) {
  std::string start(64, '\0');
  open_as_input(path).read_at(0, std::as_writable_bytes(std::span(start)));
  if (start.starts_with("version https://git-lfs")) {
    throw BadInput("{} is a pointer of Git LFS, and not the weights. Run `git lfs pull` there",
                   path.string());
  }
  if (start[8] != '{' && is_among(path.extension().native(), {".pth", ".pt", ".bin", ".ckpt"}))
    throw BadInput("{} is not from torch.save, and is not a valid safetensors file", path.string());
}

}  // namespace

const StoredTensor* TensorFile::find(std::string_view name) const {
  const auto found = index_of_.find(name);
  return found == index_of_.end() ? nullptr : &tensors_[found->second];
}

void TensorFile::add(StoredTensor tensor) {
  if (!index_of_.emplace(tensor.name, std::ssize(tensors_)).second)
    throw BadInput("{} has two tensors named {}", path_.string(), printable(tensor.name));
  tensors_.push_back(std::move(tensor));
}

void TensorFile::read(const std::string& name, const std::vector<Index>& dims,
                      std::span<float> values) {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) throw BadInput("{} lacks the model's tensor {}", path_.string(), name);
  if (tensor->dims != dims || float_type_bytes(tensor->type) == 0) {
    throw BadInput("{} has {} as {} [{}], but the model needs F32 [{}]", path_.string(), name,
                   printable(tensor->type), join(tensor->dims, ", "), join(dims, ", "));
  }
  read_values(tensor - tensors_.data(), values);
}

Index float_type_bytes(std::string_view type) {
  return type == "F64" ? 8 : type == "F32" ? 4 : type == "F16" || type == "BF16" ? 2 : 0;
}

void to_floats(std::string_view type, std::span<const std::byte> bytes, std::span<float> values) {
  ensure(float_type_bytes(type) > 0 &&
             std::ssize(bytes) == std::ssize(values) * float_type_bytes(type),
         "the bytes hold one floating-point number for each value");
  if (type == "F16") return convert_all<std::uint16_t>(bytes, values, from_fp16);
  if (type == "BF16") return convert_all<Bf16>(bytes, values, from_bf16);
  if (type == "F32") return convert_all<float>(bytes, values, [](float value) { return value; });
  convert_all<double>(bytes, values, [](double value) { return static_cast<float>(value); });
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

std::shared_ptr<TensorFile> open_tensor_file(const Path& path, const std::string& key) {
  if (is_torch_file(path)) return open_torch_file(path, key);
  require_weights(path);
  if (!key.empty())
    throw BadInput("--weights_key needs a file from torch.save, but {} is not one", path.string());
  return std::make_shared<SafetensorsReader>(path);
}

}  // namespace trainerd::inline models
