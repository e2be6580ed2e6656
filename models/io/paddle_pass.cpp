#include "models/io/paddle_pass.h"

#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/memory.h"
#include "base/nfs.h"
#include "base/text.h"

namespace trainerd::inline models {
namespace {

struct Header {
  std::int32_t format = 0;
  std::uint32_t value_bytes = sizeof(float);
  std::uint64_t count = 0;

  bool operator==(const Header&) const = default;
};

// This calls visit(file name, tensor). Paddle numbers each kind of layer separately.
void for_each_file(const Model& model,
                   const std::function<void(const std::string&, const Parameter&)>& visit) {
  std::map<std::string, int> counts;
  for (const Node& node : model.nodes) {
    if (node.parameters.empty()) continue;
    const char* kind = std::holds_alternative<BatchNorm>(node.op) ? "batch_norm"
                       : std::holds_alternative<Conv>(node.op)    ? "conv"
                                                                  : "fc_layer";
    const int number = counts[kind]++;
    constexpr std::array kEndings{"w0", "wbias", "w1", "w2"};
    for (std::size_t i = 0; i < node.parameters.size(); ++i) {
      visit(fmt::format("___{}_{}__.{}", kind, number, kEndings.at(i)),
            model.tensors[node.parameters[i]]);
    }
  }
}

// Paddle stores a dense layer's weight transposed, as [inputs][units].
Index place_in_file(const Parameter& tensor, Index i) {
  const Index place =
      tensor.dims.size() == 2 ? i % tensor.dims[1] * tensor.dims[0] + i / tensor.dims[1] : i;
  return Index{sizeof(Header)} + place * kFloatBytes;
}

}  // namespace

Path pass_folder(const Path& save_dir, Index pass) {
  return save_dir / fmt::format("pass-{:05}", pass);
}

bool is_whole_pass(const Path& folder) { return exists_now(folder / "done"); }

Index classes_in_pass(const Path& folder) {
  const Path biases = folder / "___fc_layer_1__.wbias";
  std::error_code error;
  const Index classes =
      (static_cast<Index>(file_size(biases, error)) - Index{sizeof(Header)}) / kFloatBytes;
  if (error || classes < 1 || classes > 1 << 20)
    throw BadInput("{} is missing or damaged", biases.string());
  return classes;
}

void write_pass(const Model& model, std::span<const float> state,
                const std::function<void(const std::string&, std::string_view)>& write) {
  for_each_file(model, [&](const std::string& name, const Parameter& tensor) {
    const Index size = tensor.size();
    const Header header{.count = static_cast<std::uint64_t>(size)};
    std::string bytes(sizeof header + size * kFloatBytes, '\0');
    std::memcpy(bytes.data(), &header, sizeof header);
    for (Index i = 0; i < size; ++i)
      std::memcpy(&bytes[place_in_file(tensor, i)], &state[tensor.offset + i], kFloatBytes);
    write(name, bytes);
  });
}

void read_pass(const Path& folder, const Model& model, std::span<float> state,
               std::string_view if_missing) {
  for_each_file(model, [&](const std::string& name, const Parameter& tensor) {
    const Path path = folder / name;
    const std::span<float> values = part(state, tensor.range());
    std::error_code error;
    const auto size = static_cast<Index>(file_size(path, error));
    if (error && if_missing == "zero") std::ranges::fill(values, 0);
    if (error && is_among(if_missing, {"zero", "rand"})) return;
    if (error)
      throw BadInput("cannot read {}: {}. See --load_missing_parameter_strategy", path.string(),
                     error.message());

    const Header wanted{.count = values.size()};
    Header header;
    const bool fits = size == Index{sizeof header} + tensor.size() * kFloatBytes;
    const std::string bytes = fits ? read_text(path, size) : "";
    if (fits) std::memcpy(&header, bytes.data(), sizeof header);
    if (header != wanted) {
      throw BadInput("{} has {} bytes, and does not hold the {} floats of {} [{}]", path.string(),
                     size, tensor.size(), tensor.name, join(tensor.dims, ", "));
    }
    for (Index i = 0; i < std::ssize(values); ++i) {
      std::memcpy(&values[i], &bytes[place_in_file(tensor, i)], kFloatBytes);
      if (!std::isfinite(values[i]))
        throw BadInput("{} has a value that is not finite", path.string());
    }
  });
}

}  // namespace trainerd::inline models
