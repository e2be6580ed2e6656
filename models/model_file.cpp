#include "models/model_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <map>

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"
#include "models/network.pb.h"
#include "models/zoo/networks.h"

namespace trainerd {
namespace {

namespace protobuf = google::protobuf;

constexpr Index kMostFileBytes = 1 << 20;
constexpr std::size_t kMostTextBytes = 100'000;  // It must fit one word of a command line.
constexpr Index kMostWidth = 1 << 20;
constexpr Index kMostSide = 4096;
constexpr double kMostValues = 0x1p33;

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
  const bool is_sound = parser.ParseFromString(text, &network);
  const protobuf::FieldDescriptor* field = file::Network::descriptor()->FindFieldByName("layer");
  for (int i = 0; i < network.layer_size(); ++i)
    lines.push_back(places.GetLocation(field, i).line + 1);
  if (network.format_version() > kModelFileFormatVersion) {
    throw BadInput("{} is for a later release of trainerd. Use that release", where);
  }
  if (is_sound) return network;
  // A layer has its place only once it is closed.
  const bool is_in_layer = !lines.empty() && lines.back() == 0;
  throw BadInput("{}, line {}{}: {}", where, error.line,
                 is_in_layer ? ", " + label_of(network, network.layer_size() - 1) : "",
                 printable(error.text));
}

Index within(const char* field, Index value, Index most) {
  if (value < 1 || value > most) throw BadInput("`{}` must be from 1 to {}", field, most);
  return value;
}

bool is_plain_name(const std::string& name) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-';
  };
  return !name.empty() && name.size() <= 100 && std::ranges::all_of(name, fits);
}

template <class Message>
WindowShape window_in(const Message& op, bool strides_by_size) {
  if (op.size_size() < 1 || op.size_size() > 2)
    throw BadInput("it needs a `size`, such as 3 or [1, 7]");
  const Index rows = within("size", op.size(0), 255);
  const Index stride =
      strides_by_size && !op.has_stride() ? rows : within("stride", op.stride(), 255);
  const Padding padding = op.padding() == file::SAME    ? Padding::same
                          : op.padding() == file::VALID ? Padding::valid
                                                        : Padding::symmetric;
  return {rows, within("size", op.size(op.size_size() - 1), 255), stride, padding};
}

// Takes a network's layers to a builder, one by one.
class Assembly {
 public:
  Assembly(const file::Network& network, const std::string& name, const ModelOptions& options)
      : network_(network), classes_(options.classes), net_(name, options, false) {}

  void add(int index) {
    const file::Layer& layer = network_.layer(index);
    if (layer.op_case() == file::Layer::OP_NOT_SET)
      throw BadInput("it needs a kind, such as `conv {{ ... }}` or `relu {{}}`");
    const std::string name = layer.has_name() ? layer.name() : fmt::format("layer{}", index + 1);
    if (!is_plain_name(name))
      throw BadInput("a name has up to 100 letters, digits, dots, dashes and underscores");
    if (values_.contains(name)) throw BadInput("that name is taken");
    const bool is_last = index + 1 == network_.layer_size();
    if (is_last && (!layer.has_dense() || layer.dense().has_units())) {
      throw BadInput("the last layer must be `dense {{}}`, which has a unit for each class");
    }
    last_ = values_[name] = apply(layer, name, inputs_of(layer), is_last);
    if (static_cast<double>(net_.shape(last_).size()) > kMostValues)
      throw BadInput("its output is too large");
  }

  Model finish() { return net_.finish(last_); }

 private:
  std::vector<Value> inputs_of(const file::Layer& layer) const {
    std::vector<Value> inputs;
    for (const std::string& name : layer.input()) {
      if (!values_.contains(name))
        throw BadInput("its input '{}' is no earlier layer, nor 'images'", printable(name));
      inputs.push_back(values_.at(name));
    }
    if (layer.has_add() && inputs.size() != 2)
      throw BadInput(R"(it needs two inputs, such as `input: ["a", "b"]`)");
    if (layer.has_concat() && inputs.size() < 2) throw BadInput("it needs two inputs or more");
    if (!layer.has_add() && !layer.has_concat() && inputs.size() > 1)
      throw BadInput("it takes one input");
    return inputs.empty() ? std::vector{last_} : inputs;
  }

  Value apply(const file::Layer& layer, const std::string& name, const std::vector<Value>& inputs,
              bool is_last) {
    const Value x = inputs[0];
    if (layer.has_conv()) return conv(layer.conv(), name, x);
    if (layer.has_dense()) {
      const Index units = is_last ? classes_ : within("units", layer.dense().units(), kMostWidth);
      require_room(units, net_.shape(x).sample_size());
      return net_.dense(name, x, units, is_last ? kUnitGain : kReluGain);
    }
    if (layer.has_batch_norm()) {
      const float epsilon = layer.batch_norm().epsilon();
      if (!(epsilon > 0 && epsilon <= 1))
        throw BadInput("`epsilon` must be above 0, and at most 1");
      return net_.batch_norm(name, x, {.epsilon = epsilon});
    }
    if (layer.has_dropout()) {
      const float rate = layer.dropout().rate();
      if (!(rate >= 0 && rate < 1)) throw BadInput("`rate` must be from 0 to below 1");
      return net_.dropout(x, {rate});
    }
    if (layer.has_relu()) {
      if (!(layer.relu().ceiling() > 0)) throw BadInput("`ceiling` must be above 0");
      return net_.relu(x, {layer.relu().ceiling()});
    }
    if (layer.has_max_pool()) return net_.max_pool(x, window_in(layer.max_pool(), true));
    if (layer.has_average_pool())
      return net_.average_pool(x, window_in(layer.average_pool(), true));
    if (layer.has_global_average()) return net_.global_average(x);
    return layer.has_add() ? net_.add(x, inputs[1]) : net_.concat(inputs);
  }

  Value conv(const file::Conv& op, const std::string& name, Value x) {
    const Conv conv{within("filters", op.filters(), kMostWidth),
                    net_.window(x, window_in(op, false)), within("groups", op.groups(), kMostWidth),
                    op.bias()};
    require_room(conv.filters, net_.shape(x).c / conv.groups * conv.window.cells());
    return net_.conv(name, x, conv, kReluGain);
  }

  static void require_room(Index outputs, Index inputs) {
    if (static_cast<double>(outputs) * static_cast<double>(inputs) <= kMostValues) return;
    throw BadInput("it would have {} x {} weights, and the limit is 2^33", outputs, inputs);
  }

  const file::Network& network_;
  Index classes_;
  ModelBuilder net_;
  std::map<std::string, Value> values_{{"images", kImages}};
  Value last_ = kImages;
};

// The first layer whose output nothing reads.
std::optional<int> first_dead_end(const file::Network& network) {
  const auto& layers = network.layer();
  for (int i = 0; i + 1 < layers.size(); ++i) {
    const std::string name =
        layers[i].has_name() ? layers[i].name() : fmt::format("layer{}", i + 1);
    const auto reads = [&](const file::Layer& later) {
      return std::count(later.input().begin(), later.input().end(), name) > 0;
    };
    if (layers[i + 1].input_size() > 0 && std::none_of(layers.begin() + i + 1, layers.end(), reads))
      return i;
  }
  return std::nullopt;
}

Model assemble(const ModelText& text, const file::Network& network, const ModelOptions& options) {
  const auto place_of = [&](int index) {
    const std::size_t mark = text.origin.find('@');
    const std::vector<std::string> lines = split(text.origin.substr(0, mark), ',');
    const bool is_known = mark != std::string::npos && index < std::ssize(lines);
    return fmt::format("{}, {}",
                       is_known
                           ? fmt::format("{}, line {}", text.origin.substr(mark + 1), lines[index])
                           : text.name,
                       label_of(network, index));
  };
  Assembly assembly(network, text.name, options);
  for (int index = 0; index < network.layer_size(); ++index) {
    try {
      assembly.add(index);
    } catch (const BadInput& error) {
      throw BadInput("{}: {}", place_of(index), error.what());
    }
  }
  if (const auto index = first_dead_end(network))
    throw BadInput("{}: no later layer reads it", place_of(*index));
  return assembly.finish();
}

}  // namespace

ModelText ModelText::read(const Path& path) {
  std::vector<Index> lines;
  file::Network network =
      parse(read_typed_text(path, kMostFileBytes, "--model"), path.string(), lines);
  ModelText text{network.has_name() ? network.name() : path.stem().string(), "",
                 fmt::format("{}@{}", join(lines, ","), path.string())};
  if (!network.has_name()) std::ranges::replace(text.name, ' ', '_');
  if (!is_plain_name(text.name) || is_in_zoo(text.name)) {
    throw BadInput(
        R"({} needs a line like `name: "my_net"`, with no name of the zoo and only letters, digits, dots, dashes and underscores)",
        path.string());
  }
  network.clear_name();
  protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  printer.PrintToString(network, &text.network);
  if (text.network.size() > kMostTextBytes) {
    throw BadInput("{} has more than {} bytes without its comments and spacing", path.string(),
                   kMostTextBytes);
  }
  text.design();
  return text;
}

Design ModelText::design() const {
  const std::string where = origin.empty() ? name : origin.substr(origin.find('@') + 1);
  std::vector<Index> lines;
  const auto parsed = std::make_shared<const file::Network>(parse(network, where, lines));
  try {
    if (parsed->layer_size() == 0) throw BadInput("it has no `layer {{ ... }}`");
    const Index side = within("image_size", parsed->image_size(), kMostSide);
    const auto build = [text = *this, parsed](const std::string& /*name*/,
                                              const ModelOptions& options) {
      return assemble(text, *parsed, options);
    };
    return {name,       build,
            "imagenet", {1, 3, side, side},
            1,          within("batch_size", parsed->batch_size(), kMostWidth)};
  } catch (const BadInput& error) {
    throw BadInput("{}: {}", where, error.what());
  }
}

}  // namespace trainerd
