// This file builds timm's VisionTransformer, which is also its DeiT, DeiT III and DINOv2.

#include "base/error.h"
#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

struct Size {
  const char* name;
  Index width;
  int depth;
};

constexpr Size kTiny{"tiny", 192, 12};
constexpr Size kSmall{"small", 384, 12};
constexpr Size kMedium{"medium", 512, 12};
constexpr Size kBase{"base", 768, 12};
constexpr Size kLarge{"large", 1024, 24};
constexpr Index kHeadWidth = 64;

struct Transformer {
  Size size;
  Index patch;
  Index stored_side;       // The stored positions are for images of this size.
  double layer_scale = 0;  // The layer scales start at this. With 0, there are none.
  bool class_token_has_position = true;
  Index registers = 0;
};

Value learned_tokens(ModelBuilder& net, const std::string& name, Index count, Index width,
                     double stddev) {
  return net.learned(name, {1, count, width}, {{1, width, count, 1}}, {Init::Kind::normal, stddev});
}

Value tokens_in(ModelBuilder& net, Value sequence, Range tokens) {
  if (tokens.size() == net.shape(sequence).h) return sequence;
  return net.apply(Slice{SampleAxis::rows, tokens}, {sequence});
}

Value joined(ModelBuilder& net, std::vector<Value> sequences) {
  return net.apply(Concat{SampleAxis::rows}, std::move(sequences));
}

Value as_sequence(ModelBuilder& net, Value image) {
  const Shape shape = net.shape(image);
  return net.apply(Reshape{{1, shape.c, shape.pixels(), 1}}, {image});
}

// The parameter keeps its stored grid at any input size, so that checkpoints fit it.
Value positions_for(ModelBuilder& net, const Transformer& kind, Shape patches) {
  const ModelVariant& variant = net.options().variant;
  const Index side = kind.stored_side / kind.patch;
  const auto [rows, columns] = variant.position_grid.value_or(std::pair(side, side));
  const Index first = kind.class_token_has_position ? 1 : 0;
  const Index count = first + rows * columns;
  const Value stored = learned_tokens(net, "pos_embed", count, patches.c, 0.02);
  if (patches.h == rows && patches.w == columns) return stored;
  Value x =
      net.apply(Reshape{{1, patches.c, rows, columns}}, {tokens_in(net, stored, {first, count})});
  x = as_sequence(net, net.apply(Resize{patches.h, patches.w, variant.antialias_positions}, {x}));
  return first == 0 ? x : joined(net, {tokens_in(net, stored, {0, first}), x});
}

void require_whole_patches(Shape image, Index patch) {
  for (const Index side : {image.h, image.w}) {
    if (side % patch == 0) continue;
    std::string whole = std::to_string(round_up(image.h, patch));
    if (image.w != image.h) whole += fmt::format("x{}", round_up(image.w, patch));
    throw BadInput(
        "the model cuts images into patches of {0} pixels, and {1} is not a multiple of {0}. Try "
        "--image_size={2}",
        patch, side, whole);
  }
}

Value embed(ModelBuilder& net, const Transformer& kind) {
  require_whole_patches(net.shape(kImages), kind.patch);
  const Index width = kind.size.width;
  const Window window = net.window(kImages, {kind.patch, kind.patch, kind.patch, Padding::valid});
  const Value image =
      net.conv("patch_embed.proj", kImages, {width, window, 1, true}, kPyTorchDefault);
  const Value patches = as_sequence(net, image);
  std::vector parts{learned_tokens(net, "cls_token", 1, width, 1e-6)};
  if (kind.registers > 0)
    parts.push_back(learned_tokens(net, "reg_token", kind.registers, width, 1e-6));
  const Value positions = positions_for(net, kind, net.shape(image));
  parts.push_back(kind.class_token_has_position ? patches : net.add(patches, positions));
  const Value all = joined(net, std::move(parts));
  return kind.class_token_has_position ? net.add(all, positions) : all;
}

Value add_block(ModelBuilder& net, const Transformer& kind, int index, Value x) {
  const std::string name = fmt::format("blocks.{}.", index);
  const Index width = kind.size.width;
  const auto dense = [&](const char* layer, Value input, Index units) {
    return net.apply(name + layer, TokenDense{units}, {input}, kTransformerInit);
  };
  const auto add_branch = [&](const char* scale, Value branch) {
    if (kind.layer_scale > 0) branch = layer_scale(net, name + scale, branch, kind.layer_scale);
    x = net.add(x, net.drop_path(branch, index / (kind.size.depth - 1.0)));
  };
  const Value qkv = dense("attn.qkv", net.layer_norm(name + "norm1", x), 3 * width);
  const Value attended = net.apply(name + "attn", Attention{width / kHeadWidth}, {qkv});
  add_branch("ls1.gamma", dense("attn.proj", attended, width));
  const Value hidden = dense("mlp.fc1", net.layer_norm(name + "norm2", x), 4 * width);
  add_branch("ls2.gamma", dense("mlp.fc2", net.apply(kGelu, {hidden}), width));
  return x;
}

Value build_transformer(ModelBuilder& net, const Transformer& kind) {
  Value x = embed(net, kind);
  for (int block = 0; block < kind.size.depth; ++block) x = add_block(net, kind, block, x);
  if (net.options().variant.averages_tokens) {
    x = tokens_in(net, x, {1 + kind.registers, net.shape(x).h});
    x = net.layer_norm("fc_norm", net.apply(Mean{}, {x}));
  } else {
    // A layer norm treats each token alone, so it can skip those that the head does not read.
    x = net.layer_norm("norm", tokens_in(net, x, {0, 1}));
  }
  return net.head("head", net.optional_dropout(x), kTransformerInit);
}

}  // namespace

void add_transformers(std::vector<ModelSpec>& all) {
  const auto add = [&](std::string name, const Transformer& kind, Index side) {
    all.push_back({.name = std::move(name),
                   .builder = builder_of(build_transformer, kind),
                   .home_dataset = "imagenet",
                   .input = rgb(side),
                   .smallest_side = kind.patch,
                   .batch_size = kind.size.width > kBase.width || side > 224 ? 16 : 32,
                   .family = Family::transformer,
                   .side_multiple = kind.patch});
  };
  const auto add_by_size = [&](const char* prefix, const Transformer& kind) {
    add(fmt::format("{}_{}_patch{}_{}", prefix, kind.size.name, kind.patch, kind.stored_side), kind,
        kind.stored_side);
  };
  for (const Size size : {kTiny, kSmall, kBase, kLarge}) {
    for (const Index patch : {16, 32}) {
      if (patch == 32 && size.width == kTiny.width) continue;
      for (const Index side : {224, 384}) add_by_size("vit", {size, patch, side});
    }
  }
  for (const Size size : {kTiny, kSmall, kBase}) add_by_size("deit", {size, 16, 224});
  add_by_size("deit", {kBase, 16, 384});
  for (const Size size : {kSmall, kMedium, kBase, kLarge}) {
    for (const Index side : {224, 384}) {
      if (side == 384 && size.width == kMedium.width) continue;
      add_by_size("deit3", {size, 16, side, 1e-6, false});
    }
  }
  for (const Size size : {kSmall, kBase, kLarge}) {
    add(fmt::format("vit_{}_patch14_dinov2", size.name), {size, 14, 518, 1e-5}, 224);
    add(fmt::format("vit_{}_patch14_reg4_dinov2", size.name), {size, 14, 518, 1e-5, false, 4}, 224);
  }
}

}  // namespace trainerd::inline models
