// test_model_files.py compares the layers with PyTorch. These cases are for the format itself.

#include "models/io/model_file.h"

#include <array>
#include <span>
#include <string>
#include <vector>

#include "base/overloaded.h"
#include "base/random.h"
#include "models/io/deflated_text.h"
#include "models/io/onnx.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

ModelText text_of(const std::string& content, const char* file = "net.pbtxt") {
  const Scratch scratch;
  return ModelText::read(scratch.write(file, content));
}

Model built(const std::string& content, const ModelOptions& options = {{1, 3, 8, 8}, 5}) {
  return text_of(content).spec().build(options);
}

std::string refusal_of(const std::string& content) {
  return message_of([&] { built(content); });
}

std::string repeated(Index count, const std::string& text) {
  return join(std::vector(count, text), "");
}

std::string fields_of(const Window& w) {
  return fmt::format("size: [{}, {}] strides: [{}, {}] pads: [{}, {}, {}, {}]", w.rows.size,
                     w.columns.size, w.rows.stride, w.columns.stride, w.rows.pad_before,
                     w.columns.pad_before, w.rows.pad_after, w.columns.pad_after);
}

std::string field_of(Shape shape) {
  return fmt::format("shape: [{}, {}, {}]", shape.c, shape.h, shape.w);
}

// This writes the ops that the zoo's newer families use.
std::string layer_of(const Op& any, bool is_head) {
  using fmt::format;
  constexpr std::array kAxes{"CHANNELS", "ROWS", "COLUMNS"};
  constexpr std::array kActivations{"gelu", "silu", "sigmoid", "hard_sigmoid", "hard_swish"};
  const auto at = [](const auto& names, auto kind) { return names.at(static_cast<int>(kind)); };
  const auto plain = [](const char* name) { return format("{} {{}}", name); };
  return std::visit(
      Overloaded{
          [&](const Conv& op) {
            return format("conv {{ filters: {} {} groups: {} bias: {} }}", op.filters,
                          fields_of(op.window), op.groups, op.bias);
          },
          [&](const Dense& op) {
            return is_head ? plain("dense") : format("dense {{ units: {} }}", op.units);
          },
          [&](const TokenDense& op) { return format("token_dense {{ units: {} }}", op.units); },
          [&](const BatchNorm& op) { return format("batch_norm {{ epsilon: {} }}", op.epsilon); },
          [&](const LayerNorm& op) { return format("layer_norm {{ epsilon: {} }}", op.epsilon); },
          [&](const Attention& op) { return format("attention {{ heads: {} }}", op.heads); },
          [&](const Pool& op) {
            return format("{}_pool {{ {} ceil_mode: {} }}",
                          op.kind == Pool::Kind::max ? "max" : "average", fields_of(op.window),
                          op.ceil_mode);
          },
          [&](const Mean&) { return plain("mean"); },
          [&](const Resize& op) {
            return format("resize {{ size: [{}, {}] antialias: {} }}", op.rows, op.columns,
                          op.antialias);
          },
          [&](const Dropout& op) { return format("dropout {{ rate: {} }}", op.rate); },
          [&](const Relu& op) { return format("relu {{ ceiling: {} }}", op.ceiling); },
          [&](const Activation& op) { return plain(at(kActivations, op.kind)); },
          [&](const Add&) { return plain("add"); },
          [&](const Multiply&) { return plain("multiply"); },
          [&](const Concat& op) { return format("concat {{ axis: {} }}", at(kAxes, op.axis)); },
          [&](const Learned& op) { return format("parameter {{ {} }}", field_of(op.shape)); },
          [&](const Reshape& op) { return format("reshape {{ {} }}", field_of(op.shape)); },
          [&](const Slice& op) {
            return format("slice {{ axis: {} begin: {} end: {} }}", at(kAxes, op.axis),
                          op.range.begin, op.range.end);
          },
          [&](const auto&) { return plain("an_op_that_this_test_cannot_write"); }},
      any);
}

std::string as_model_file(const Model& model) {
  std::string text;
  for (const Node& node : std::span(model.nodes).first(model.nodes.size() - 1)) {
    const bool is_head = &node == &model.head();
    text += fmt::format("layer {{ name: 'v{}' {}", node.output, layer_of(node.op, is_head));
    for (const Value input : node.inputs)
      text += input == kImages ? " input: 'images'" : fmt::format(" input: 'v{}'", input);
    for (const Index index : node.parameters) {
      const Parameter& tensor = model.tensors[index];
      text += fmt::format(" tensor {{ name: '{}' dims: [{}] }}", tensor.name,
                          is_head ? "" : join(tensor.dims, ", "));
    }
    text += " }\n";
  }
  return text;
}

std::vector<std::string> state_dict_of(const Model& model) {
  std::vector<std::string> entries;
  entries.reserve(model.tensors.size());
  for (const Parameter& tensor : model.tensors) {
    entries.push_back(fmt::format("{} [{}] at {}, role {}", tensor.name, join(tensor.dims, ", "),
                                  tensor.offset, static_cast<int>(tensor.role)));
  }
  return entries;
}

}  // namespace

// The ONNX export spells out every op and edge, so equal exports mean equal networks.
TEST_CASE("a member of each family of the zoo can be written as a model file") {
  const ModelOptions options{{1, 3, 224, 224}, 5};
  for (const char* name :
       {"vit_tiny_patch16_224", "deit3_small_patch16_384", "vit_small_patch14_reg4_dinov2",
        "convnext_atto", "efficientnet_b0", "mobilenetv3_small_100", "resnet18d", "seresnet18",
        "resnext50_32x4d", "densenet121"}) {
    INFO(name);
    const Model original = zoo_entry(name).build(options);
    Model copy = built(as_model_file(original), options);
    copy.name = name;
    REQUIRE(state_dict_of(copy) == state_dict_of(original));
    const std::vector<float> state(original.size);
    const auto exported = [&](const Model& model) { return as_onnx(model, state, {}, {}); };
    const bool is_same_graph = exported(copy) == exported(original);
    CHECK(is_same_graph);
  }
}

TEST_CASE("a network is saved in the oldest version that holds it") {
  const std::string head = "layer { dense { } } ";
  CHECK(text_of("format_version: 2 " + head).network == head);
  CHECK(text_of("format_version: 1 " + head).network == "format_version: 1 " + head);
  for (const char* body :
       {"layer { gelu {} } layer { dense {} }", "layer { dense { bias: false } }",
        "family: MOBILE layer { dense {} }", "layer { dense {} } layer { relu {} }",
        "layer { conv { size: 1 } } layer { global_average {} }"}) {
    CHECK(text_of(body).network.starts_with("format_version: 2 "));
    CHECK_SAYS(refusal_of(std::string("format_version: 1 ") + body), "need `format_version: 2`");
  }
}

TEST_CASE("a long network is saved deflated and is known however it was deflated") {
  const std::string body = repeated(6000, "layer { gelu { } } ") + "layer { dense { } } ";
  const ModelText text = text_of(body);
  CHECK(text.network.size() < 1000);
  CHECK(ModelText{"net", text.network}.spec().build({{1, 3, 8, 8}, 5}).nodes.size() == 6002);

  const auto deflated = [](const std::string& content) {
    return fmt::format("format_version: 2 deflated: '{}'", deflate_text(content));
  };
  CHECK(is_same_network(text.network, deflated("format_version: 2\n" + body)));
  CHECK(!is_same_network(text.network, deflated("format_version: 2 layer { silu {} }" + body)));
  CHECK_SAYS(refusal_of(text.network), "only for trainerd's own use");
  const auto saved_refusal = [](const std::string& saved) {
    return message_of([&] { ModelText{"net", saved}.spec(); });
  };
  CHECK_SAYS(saved_refusal("deflated: 'eNpLSs8='"), "damaged");
  CHECK_SAYS(saved_refusal(deflated(std::string(5 << 20, ' '))), "damaged");
}

TEST_CASE("a model file with a built-in model's name is told apart from that model") {
  CHECK(text_of("layer { dense {} }", "resnet50.pbtxt").name == "resnet50-file");
}

TEST_CASE("drop paths without a rate share out the flag's") {
  const Model model = built(repeated(3, "layer { drop_path {} } ") +
                                "layer { drop_path { rate: 0.75 } }" + "layer { dense {} }",
                            {.input = {1, 3, 8, 8}, .classes = 5, .drop_path_rate = 0.5F});
  std::vector<float> rates;
  for (const Node& node : model.nodes) {
    if (const auto* op = std::get_if<DropPath>(&node.op)) rates.push_back(op->rate);
  }
  CHECK(rates == std::vector{0.25F, 0.5F, 0.75F});
}

TEST_CASE("a layer that cannot be built is refused with the reason") {
  constexpr std::array<std::array<const char*, 2>, 31> kCases{{
      {"mish {}", "mish"},
      {"", "it needs a kind"},
      {"gelu {} silu {}", "silu"},
      {"gelu {} input: ['images', 'images']", "it takes one input, not 2"},
      {"multiply {}", "it needs two inputs"},
      {"concat { axis: COLUMNS } input: ['images', 'images']", "only channels or rows"},
      {"conv { filters: 4 size: 3 stride: 2 strides: 2 }", "`stride` or `strides`"},
      {"conv { filters: 4 size: 3 pads: [1, 1] }", "`pads` must be"},
      {"conv { filters: 4 size: 3 dilation: 4 padding: VALID }", "exceeds the padded input"},
      {"token_dense {}", "`units` must be from 1"},
      {"layer_norm { epsilon: nan }", "`epsilon` must be"},
      {"attention { heads: 2 }", "do not split into 2 heads"},
      {"attention { scale: 0 }", "`scale` must be above 0"},
      {"attention {} input: ['images', 'images']", "one input or three"},
      {"scale { factor: inf }", "`factor` must be finite"},
      {"drop_path { rate: 1 }", "`rate` must be"},
      {"resize { size: 5000 }", "1 to 4096"},
      {"reshape { shape: [5, -1] }", "does not hold 192 values"},
      {"reshape { shape: [-1, -1] }", "does not hold 192 values"},
      {"transpose { order: [0, 0, 1] }", "name each"},
      {"transpose { dims: [3, 8, 2, 4] order: [3, 2, 1, 0] }", "it needs a `shape`"},
      {"slice { begin: 2 end: 4 }", "cannot take 2:4:1 of 3"},
      {"parameter { shape: 3 } input: 'images'", "it takes no input"},
      {"parameter { shape: [1048576, 1048576, 1048576] }", "more than 2^28 pixels"},
      {"parameter { shape: [1048576, 1048576] }", "more than 2^33 values"},
      {"constant { shape: 3 values: [1, 2] }", "1 or 3 `values`"},
      {"constant { shape: [4096, 4096] values: 0 }", "4194304 values in all"},
      {"layer_norm {} tensor { dims: [2, 2] }", "does not hold 3 values"},
      {"layer_norm {} tensor { name: 'x' } tensor { name: 'x' }", "also called 'x'"},
      {"layer_norm {} tensor { name: '__metadata__' }", "cannot be called"},
      {"gelu {} tensor {}", "it has 0 tensors"},
  }};
  for (const auto& [fields, reason] : kCases) {
    const std::string text =
        fmt::format("\nlayer {{ name: 'bad' {} }}\nlayer {{ dense {{}} }}", fields);
    CHECK_SAYS(refusal_of(text), "net.pbtxt, line 2, layer 'bad': ");
    CHECK_SAYS(refusal_of(text), reason);
  }
}

TEST_CASE("a network that cannot be built is refused with the reason") {
  const std::string head = "layer { dense {} }";
  CHECK_SAYS(refusal_of("layer { parameter { shape: 3 } }" + head), "has the input 'images'");
  CHECK_SAYS(refusal_of("layer { gelu {} } layer { input: 'images' dense {} }"), "no later layer");
  CHECK_SAYS(refusal_of("layer { token_dense {} }"), "each of 5 classes, not 5x8x8");
  CHECK_SAYS(refusal_of("input_shape: [1, 8, 8]" + head), "takes only images of 1x8x8");
  CHECK_SAYS(refusal_of("input_shape: [2, 8, 8]" + head), "1 or 3 channels");
  CHECK_SAYS(refusal_of("batch_norm_momentum: 0 " + head), "must be above 0");
}

TEST_CASE("a network past a limit is refused with the limit") {
  const std::string head = "layer { dense {} }";
  CHECK_SAYS(refusal_of(repeated(8192, "layer { gelu {} }") + head), "the limit is 8192");
  CHECK_SAYS(refusal_of("layer { concat {}" + repeated(32769, " input: 'images'") + "}" + head),
             "the limit is 32768");
  CHECK_SAYS(refusal_of(std::string(4 << 20, ' ') + head), "4.0 MiB");
  CHECK_SAYS(refusal_of("layer { resize { size: 2048 } } layer { attention {} }" + head),
             "1048576 tokens");

  std::vector<Index> noise(40'000);
  RandomStream random({1});
  for (Index& value : noise) value = random.below(1'000'000);
  CHECK_SAYS(refusal_of("layer { constant { values: [" + join(noise, ",") + "] } }" + head),
             "100000 bytes when compressed");
}

}  // namespace trainerd
