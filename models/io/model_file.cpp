#include "models/io/model_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"
#include "models/io/deflated_text.h"
#include "models/io/layer_forms.h"
#include "models/io/network_builder.h"
#include "models/network.pb.h"

namespace trainerd::inline models {
namespace {

namespace protobuf = google::protobuf;

constexpr std::size_t kMaxTextBytes = 4 << 20;
constexpr std::size_t kMaxSavedBytes = 100'000;  // The text must fit one command-line argument.
constexpr int kMaxLayers = 8192;
constexpr Index kMaxConnections = 32'768;  // Planning takes time for each input of each layer.
constexpr Index kMaxSide = 4096;
constexpr int kFirstFieldOfVersion2 = 20;

class FirstError final : public protobuf::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int at, int /*column*/, absl::string_view message) override {
#else
  void AddError(int at, int /*column*/, const std::string& message) override {
#endif
    if (!text.empty()) return;
    line = at + 1;
    text = std::string(trim(message));
    for (const std::string_view noise = "trainerd.file."; text.find(noise) != text.npos;) {
      text.erase(text.find(noise), noise.size());
    }
    if (text.ends_with('.')) text.pop_back();
  }

  int line = 0;
  std::string text;
};

std::string label_of(const file::Network& network, int index) {
  const std::string& name = network.layer(index).name();
  return name.empty() ? fmt::format("layer {}", index + 1)
                      : fmt::format("layer '{}'", printable(name));
}

file::Network parse(const std::string& text, const std::string& where, std::vector<Index>& lines) {
  file::Network network;
  FirstError error;
  protobuf::TextFormat::ParseInfoTree places;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&places);
  const bool is_valid = parser.ParseFromString(text, &network);
  const protobuf::FieldDescriptor* field = file::Network::descriptor()->FindFieldByName("layer");
  for (int i = 0; i < network.layer_size(); ++i)
    lines.push_back(places.GetLocation(field, i).line + 1);
  if (network.format_version() > kModelFileFormatVersion) {
    throw BadInput("{} is for a later release of trainerd. Use that release", where);
  }
  if (is_valid) return network;
  // Protobuf records a layer's line only once the layer is closed.
  const bool is_in_layer = !lines.empty() && lines.back() == 0;
  throw BadInput("{}, line {}{}: {}", where, error.line,
                 is_in_layer ? ", " + label_of(network, network.layer_size() - 1) : "",
                 printable(error.text));
}

std::string one_line(const file::Network& network) {
  protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  printer.PrintToString(network, &text);
  return text;
}

// This reads a network as `saved_form` wrote it.
file::Network parse_saved(const std::string& text, const std::string& where) {
  std::vector<Index> lines;
  file::Network network = parse(text, where, lines);
  if (!network.has_deflated()) return network;
  const auto inflated = inflate_text(network.deflated(), kMaxTextBytes);
  if (!inflated) throw BadInput("{}: the saved network is damaged", where);
  return parse(*inflated, where, lines);
}

std::string saved_form(const file::Network& network, const Path& path) {
  std::string text = one_line(network);
  if (text.size() <= kMaxSavedBytes) return text;
  if (text.size() <= kMaxTextBytes) {
    file::Network deflated;
    deflated.set_format_version(2);
    deflated.set_deflated(deflate_text(text));
    text = one_line(deflated);
    if (text.size() <= kMaxSavedBytes) return text;
  }
  throw BadInput(
      "{} is too large: its layers and constants may take {} as text, and {} bytes when "
      "compressed",
      path.string(), format_bytes(kMaxTextBytes), kMaxSavedBytes);
}

bool has_field_of_version_2(const protobuf::Message& message) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  return std::ranges::any_of(fields, [&](const protobuf::FieldDescriptor* field) {
    return field->number() >= kFirstFieldOfVersion2 ||
           (field->message_type() != nullptr && !field->is_repeated() &&
            has_field_of_version_2(reflection.GetMessage(message, field)));
  });
}

// In version 1, the head is a dense layer and comes last.
bool needs_version_2(const file::Network& network) {
  const auto& layers = network.layer();
  const auto is_conv_head = [](const file::Layer& layer) {
    return layer.has_conv() && !layer.conv().has_filters();
  };
  const auto is_dense_head = [](const file::Layer& layer) {
    return layer.has_dense() && !layer.dense().has_units();
  };
  const bool has_earlier_head =
      std::ranges::any_of(layers, is_conv_head) || std::ranges::any_of(layers, is_dense_head);
  return has_field_of_version_2(network) || std::ranges::any_of(layers, has_field_of_version_2) ||
         (has_earlier_head && !layers.rbegin()->has_dense());
}

Family family_of(file::Family family) {
  switch (family) {
    case file::TRANSFORMER:
      return Family::transformer;
    case file::CONVNEXT:
      return Family::convnext;
    case file::MOBILE:
      return Family::mobile;
    case file::CLASSIC:
      break;
  }
  return Family::classic;
}

Shape input_of(const file::Network& network) {
  if (network.input_shape_size() == 0) {
    const Index side = field_within("image_size", network.image_size(), kMaxSide);
    return {1, 3, side, side};
  }
  if (network.has_image_size()) throw BadInput("give `image_size` or `input_shape`");
  const FileNumbers& sizes = network.input_shape();
  if (sizes.size() != 3 || (sizes[0] != 1 && sizes[0] != 3))
    throw BadInput("`input_shape` must be [channels, height, width], with 1 or 3 channels");
  return {1, sizes[0], field_within("input_shape", sizes[1], kMaxSide),
          field_within("input_shape", sizes[2], kMaxSide)};
}

Model build_model(const ModelText& text, const file::Network& network,
                  const ModelOptions& options) {
  const Shape own = input_of(network);
  if (const Shape given = options.input; network.input_shape_size() > 0 && given != own) {
    throw BadInput(
        "{} takes only images of {}x{}x{}, not {}x{}x{}. Leave out --image_size and "
        "--image_channels",
        text.name, own.c, own.h, own.w, given.c, given.h, given.w);
  }
  return build_network(network, text.name, options, [&](int index) {
    const std::size_t mark = text.origin.find('@');
    const bool has_path = mark != std::string::npos;
    const std::vector<std::string> lines = split(text.origin.substr(0, mark), ',');
    const bool has_line = has_path && mark > 0 && index < std::ssize(lines);
    return fmt::format("{}{}, {}", has_path ? text.origin.substr(mark + 1) : text.name,
                       has_line ? ", line " + lines[index] : "", label_of(network, index));
  });
}

}  // namespace

ModelText ModelText::read(const Path& path) {
  std::vector<Index> lines;
  file::Network network =
      parse(read_typed_text(path, kMaxTextBytes, "--model"), path.string(), lines);
  return from(std::move(network), path, lines);
}

ModelText ModelText::from(file::Network network, const Path& path,
                          const std::vector<Index>& lines) {
  ModelText text{network.has_name() ? network.name() : path.stem().string(), "",
                 fmt::format("{}@{}", join(lines, ","), path.string())};
  if (!network.has_name()) std::ranges::replace(text.name, ' ', '_');
  if (!is_valid_name(text.name)) {
    throw BadInput(
        "{} needs a line like `name: \"my_net\"`. Use only letters, digits, dots, dashes and "
        "underscores",
        path.string());
  }
  text.name = distinct_from_zoo(text.name);
  if (network.has_deflated())
    throw BadInput("{} has `deflated`, which is only for trainerd's own use", path.string());
  network.clear_name();
  if (needs_version_2(network)) {
    if (network.has_format_version() && network.format_version() < 2)
      throw BadInput("{} has layers or fields that need `format_version: 2`", path.string());
    network.set_format_version(2);
  } else if (network.format_version() == 2) {
    network.clear_format_version();
  }
  text.network = saved_form(network, path);
  text.spec();
  return text;
}

ModelSpec ModelText::spec() const {
  const std::string where = origin.empty() ? name : origin.substr(origin.find('@') + 1);
  const auto parsed = std::make_shared<const file::Network>(parse_saved(network, where));
  try {
    if (parsed->layer_size() == 0) throw BadInput("it has no `layer {{ ... }}`");
    if (parsed->layer_size() > kMaxLayers)
      throw BadInput("it has {} layers, and the limit is {}", parsed->layer_size(), kMaxLayers);
    Index connections = 0;
    for (const file::Layer& layer : parsed->layer()) connections += layer.input_size();
    if (connections > kMaxConnections)
      throw BadInput("its layers name {} inputs, and the limit is {}", connections,
                     kMaxConnections);
    if (!(parsed->batch_norm_momentum() > 0 && parsed->batch_norm_momentum() <= 1))
      throw BadInput("`batch_norm_momentum` must be above 0, and at most 1");
    const auto build = [text = *this, parsed](const std::string& /*name*/,
                                              const ModelOptions& options) {
      return build_model(text, *parsed, options);
    };
    const Index batch_size = field_within("batch_size", parsed->batch_size(), kMaxLayerWidth);
    ModelSpec spec{name, build, "imagenet", input_of(*parsed), 1, batch_size};
    spec.family = family_of(parsed->family());
    spec.has_fixed_input = parsed->input_shape_size() > 0;
    return spec;
  } catch (const BadInput& error) {
    throw BadInput("{}: {}", where, error.what());
  }
}

std::string distinct_from_zoo(const std::string& name) {
  return is_in_zoo(name) ? name + "-file" : name;
}

bool is_same_network(const std::string& first, const std::string& second) {
  const auto plain = [](const std::string& text) { return one_line(parse_saved(text, "--model")); };
  return first == second || plain(first) == plain(second);
}

}  // namespace trainerd::inline models
