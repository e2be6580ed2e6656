#include "models/io/tensor_names.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "models/io/renamed_file.h"

namespace trainerd::inline models {
namespace {

using Pairs = std::initializer_list<std::pair<const char*, const char*>>;

constexpr Index kMaxDimension = 1 << 14;

std::string child(const std::string& module, std::string_view name) {
  return module.empty() ? std::string(name) : fmt::format("{}.{}", module, name);
}
std::string child(const std::string& module, Index number) {
  return child(module, std::to_string(number));
}

bool has_small_dims(const StoredTensor& tensor) {
  return !tensor.dims.empty() && std::ranges::all_of(tensor.dims, [](Index dim) {
    return dim > 0 && dim <= kMaxDimension;
  });
}

// A Renaming collects rules that each move a module, with all that is in it, or a single tensor.
class Renaming {
 public:
  explicit Renaming(const std::shared_ptr<TensorFile>& file)
      : source_(*file), result_(std::make_shared<RenamedFile>(file)) {
    for (const StoredTensor& tensor : file->tensors()) names_.insert(tensor.name + '.');
  }

  bool has(const std::string& module) const {
    const auto next = names_.lower_bound(module + '.');
    return next != names_.end() && next->starts_with(module + '.');
  }
  // Returns the number of children of a ModuleList or a Sequential.
  Index count(const std::string& module) const {
    Index children = 0;
    while (has(child(module, children))) ++children;
    return children;
  }
  const StoredTensor* find(const std::string& name) const { return source_.find(name); }

  void move(const std::string& theirs, const std::string& ours) { rules_[theirs] = ours; }
  void move(const std::string& theirs, const std::string& ours, Pairs children) {
    for (const auto& [from, to] : children) move(child(theirs, from), child(ours, to));
  }
  void drop(const std::string& theirs) { move(theirs, ""); }

  // Moves a tensor, and gives it `rank` axes by adding or removing trailing ones of length 1.
  void reshape(const std::string& theirs, const std::string& ours, std::size_t rank) {
    const StoredTensor* tensor = find(theirs);
    if (tensor == nullptr) return;
    std::vector<Index> dims = tensor->dims;
    while (dims.size() > rank && dims.back() == 1) dims.pop_back();
    while (dims.size() < rank) dims.push_back(1);
    result_->add_alias(*tensor, ours, dims);
    drop(theirs);
  }

  // Joins tensors of one shape along their first axis.
  void concatenate(const std::vector<std::string>& theirs, const std::string& ours) {
    const StoredTensor* first = find(theirs[0]);
    if (first == nullptr || !has_small_dims(*first)) return;
    StoredTensor whole{ours, first->dims, first->type};
    whole.dims[0] *= std::ssize(theirs);
    result_->add_computed(whole, [theirs, dims = first->dims](TensorFile& file, auto values) {
      const std::size_t size = values.size() / theirs.size();
      for (std::size_t i = 0; i < theirs.size(); ++i)
        file.read(theirs[i], dims, values.subspan(i * size, size));
    });
    for (const std::string& name : theirs) drop(name);
  }

  // timm's DINOv2 with registers has no position for the class token, and adds it to the token.
  void fold_class_position(const std::string& token_name, const std::string& positions_name) {
    const StoredTensor* token = find(token_name);
    const StoredTensor* positions = find(positions_name);
    if (token == nullptr || positions == nullptr || !has_small_dims(*positions)) return;
    const std::vector<Index>& dims = positions->dims;
    if (dims.size() != 3 || dims[0] != 1 || token->dims != std::vector<Index>{1, 1, dims[2]})
      return;
    const auto read_positions = [positions_name, dims](TensorFile& file) {
      std::vector<float> all(dims[1] * dims[2]);
      file.read(positions_name, dims, all);
      return all;
    };
    result_->add_computed({"cls_token", token->dims, token->type},
                          [=, stored = *token](TensorFile& file, std::span<float> values) {
                            file.read(stored.name, stored.dims, values);
                            const std::vector<float> all = read_positions(file);
                            for (std::size_t i = 0; i < values.size(); ++i) values[i] += all[i];
                          });
    result_->add_computed({"pos_embed", {1, dims[1] - 1, dims[2]}, positions->type},
                          [=](TensorFile& file, std::span<float> values) {
                            const std::vector<float> all = read_positions(file);
                            std::copy(all.begin() + dims[2], all.end(), values.begin());
                          });
    drop(token_name);
    drop(positions_name);
  }

  TranslatedFile finish(Naming naming, std::string notice = "") {
    for (const StoredTensor& tensor : source_.tensors()) {
      const std::string name = new_name(tensor.name);
      if (!name.empty()) result_->add_alias(tensor, name, tensor.dims);
    }
    return {result_, naming, std::move(notice)};
  }

 private:
  // The rule for the innermost module wins. A dropped tensor gets an empty name.
  std::string new_name(std::string_view name) const {
    for (std::size_t end = name.size(); end != name.npos && end > 0;
         end = name.rfind('.', end - 1)) {
      const auto rule = rules_.find(name.substr(0, end));
      if (rule == rules_.end()) continue;
      return rule->second.empty() ? "" : rule->second + std::string(name.substr(end));
    }
    return std::string(name);
  }

  const TensorFile& source_;
  std::shared_ptr<RenamedFile> result_;
  std::set<std::string> names_;  // Each ends in a dot, so that a tensor counts as a module.
  std::map<std::string, std::string, std::less<>> rules_;
};

// `base` is the module that has all but the classifier. It is empty in a model with no classifier.
TranslatedFile from_transformers_vit(Renaming& names, const std::string& base) {
  const std::string embeddings = child(base, "embeddings");
  // A ViT of transformers 5 has new names in its state_dict(), and the old ones in its repository.
  const bool has_new_names = names.has(child(base, "layers"));
  const std::string layers = child(base, has_new_names ? "layers" : "encoder.layer");
  names.move(embeddings, "",
             {{"cls_token", "cls_token"},
              {"register_tokens", "reg_token"},
              {"position_embeddings", "pos_embed"},
              {"patch_embeddings.projection", "patch_embed.proj"}});
  if (names.has(embeddings + ".register_tokens"))
    names.fold_class_position(embeddings + ".cls_token", embeddings + ".position_embeddings");
  for (Index i = 0; names.has(child(layers, i)); ++i) {
    const std::string theirs = child(layers, i);
    const std::string ours = child("blocks", i);
    names.move(theirs, ours);
    names.move(theirs, ours,
               {{"layernorm_before", "norm1"},
                {"layernorm_after", "norm2"},
                {"attention.output.dense", "attn.proj"},
                {"attention.o_proj", "attn.proj"},
                {"intermediate.dense", "mlp.fc1"},
                {"output.dense", "mlp.fc2"},
                {"layer_scale1.lambda1", "ls1.gamma"},
                {"layer_scale2.lambda1", "ls2.gamma"}});
    for (const char* tensor : {"weight", "bias"}) {
      const auto part = [&](const char* name) {
        return has_new_names ? fmt::format("{}.attention.{}_proj.{}", theirs, name[0], tensor)
                             : fmt::format("{}.attention.attention.{}.{}", theirs, name, tensor);
      };
      names.concatenate({part("query"), part("key"), part("value")},
                        fmt::format("{}.attn.qkv.{}", ours, tensor));
    }
  }
  names.move(child(base, "layernorm"), "norm");
  // transformers' classifiers use neither of these.
  names.drop(embeddings + ".mask_token");
  names.drop(child(base, "pooler"));
  if (!names.has(layers + ".0.layer_scale1")) {
    names.move("classifier", "head");
    return names.finish(Naming::transformers_vit);
  }
  names.drop("classifier");
  return names.finish(
      Naming::transformers_dinov2,
      names.has("classifier")
          ? "its classifier is left out, because it also reads the mean of the patch "
            "tokens, and trainerd's reads only the class token"
          : "");
}

TranslatedFile from_transformers_resnet(Renaming& names, const std::string& base) {
  names.move(child(base, "embedder.embedder"), "",
             {{"convolution", "conv1"}, {"normalization", "bn1"}});
  const std::string stages = child(base, "encoder.stages");
  for (Index stage = 0; names.has(child(stages, stage)); ++stage) {
    const std::string blocks = child(stages, stage) + ".layers";
    for (Index block = 0; names.has(child(blocks, block)); ++block) {
      const std::string theirs = child(blocks, block);
      const std::string ours = fmt::format("layer{}.{}", stage + 1, block);
      names.move(theirs + ".shortcut", ours + ".downsample",
                 {{"convolution", "0"}, {"normalization", "1"}});
      for (Index i = 0; i < 3; ++i) {
        const std::string layer = child(theirs + ".layer", i);
        names.move(layer + ".convolution", fmt::format("{}.conv{}", ours, i + 1));
        names.move(layer + ".normalization", fmt::format("{}.bn{}", ours, i + 1));
      }
    }
  }
  names.move("classifier.1", "fc");
  return names.finish(Naming::transformers_resnet);
}

TranslatedFile from_transformers_convnext(Renaming& names, const std::string& base) {
  names.move(child(base, "embeddings"), "stem", {{"patch_embeddings", "0"}, {"layernorm", "1"}});
  const std::string stages = child(base, "encoder.stages");
  for (Index stage = 0; names.has(child(stages, stage)); ++stage) {
    const std::string theirs = child(stages, stage);
    const std::string ours = child("stages", stage);
    names.move(theirs + ".downsampling_layer", ours + ".downsample");
    for (Index block = 0; names.has(child(theirs + ".layers", block)); ++block) {
      names.move(child(theirs + ".layers", block), child(ours + ".blocks", block),
                 {{"dwconv", "conv_dw"},
                  {"layernorm", "norm"},
                  {"pwconv1", "mlp.fc1"},
                  {"pwconv2", "mlp.fc2"},
                  {"layer_scale_parameter", "gamma"}});
    }
  }
  names.move(child(base, "layernorm"), "head.norm");
  names.move("classifier", "head.fc");
  return names.finish(Naming::transformers_convnext);
}

TranslatedFile from_meta_dinov2(Renaming& names) {
  names.drop("mask_token");
  if (!names.has("register_tokens")) {
    return names.finish(Naming::meta_dinov2,
                        "its positions are interpolated as in transformers, without the offset of "
                        "0.1 that Meta's code adds");
  }
  names.move("register_tokens", "reg_token");
  names.fold_class_position("cls_token", "pos_embed");
  return names.finish(Naming::meta_dinov2);
}

TranslatedFile from_torchvision_vit(Renaming& names) {
  names.move("", "",
             {{"class_token", "cls_token"},
              {"encoder.pos_embedding", "pos_embed"},
              {"conv_proj", "patch_embed.proj"},
              {"encoder.ln", "norm"},
              {"heads.head", "head"}});
  const auto layer = [](Index i) { return fmt::format("encoder.layers.encoder_layer_{}", i); };
  for (Index i = 0; names.has(layer(i)); ++i) {
    names.move(layer(i), child("blocks", i),
               {{"ln_1", "norm1"},
                {"ln_2", "norm2"},
                {"self_attention.in_proj_weight", "attn.qkv.weight"},
                {"self_attention.in_proj_bias", "attn.qkv.bias"},
                {"self_attention.out_proj", "attn.proj"},
                {"mlp.0", "mlp.fc1"},
                {"mlp.3", "mlp.fc2"},
                {"mlp.linear_1", "mlp.fc1"},
                {"mlp.linear_2", "mlp.fc2"}});
  }
  return names.finish(Naming::torchvision_vit);
}

// `features` holds the stem, and then stages and downsampling layers in turn.
TranslatedFile from_torchvision_convnext(Renaming& names) {
  for (Index stage = 0; names.has(child("features", 2 * stage + 1)); ++stage) {
    const std::string blocks = child("features", 2 * stage + 1);
    names.move(child("features", 2 * stage),
               stage == 0 ? "stem" : fmt::format("stages.{}.downsample", stage));
    for (Index block = 0; names.has(child(blocks, block)); ++block) {
      const std::string theirs = child(blocks, block);
      const std::string ours = fmt::format("stages.{}.blocks.{}", stage, block);
      names.move(theirs + ".block", ours,
                 {{"0", "conv_dw"}, {"2", "norm"}, {"3", "mlp.fc1"}, {"5", "mlp.fc2"}});
      names.reshape(theirs + ".layer_scale", ours + ".gamma", 1);
    }
  }
  names.move("classifier", "head", {{"0", "norm"}, {"2", "fc"}});
  return names.finish(Naming::torchvision_convnext);
}

// torchvision numbers a block's parts, where timm names each convolution for its job. Returns
// whether the block is one of EfficientNetV2's, which have no depthwise convolution.
bool move_mobile_block(Renaming& names, const std::string& theirs, const std::string& ours) {
  std::vector<std::string> convs;
  for (Index i = 0; names.has(child(theirs, i)); ++i) {
    const std::string part = child(theirs, i);
    names.move(part, ours + ".se", {{"fc1", "conv_reduce"}, {"fc2", "conv_expand"}});
    if (!names.has(part + ".fc1")) convs.push_back(part);
  }
  const StoredTensor* first = names.find(theirs + ".0.0.weight");
  const bool starts_depthwise = first != nullptr && first->dims.size() == 4 && first->dims[1] == 1;
  using Jobs = std::vector<const char*>;
  const Jobs jobs = convs.size() == 1  ? Jobs{"conv"}
                    : convs.size() > 2 ? Jobs{"conv_pw", "conv_dw", "conv_pwl"}
                    : starts_depthwise ? Jobs{"conv_dw", "conv_pw"}
                                       : Jobs{"conv_exp", "conv_pwl"};
  for (std::size_t i = 0; i < std::min(convs.size(), jobs.size()); ++i) {
    names.move(convs[i] + ".0", child(ours, jobs[i]));
    names.move(convs[i] + ".1", fmt::format("{}.bn{}", ours, i + 1));
  }
  return convs.size() < 3 && !starts_depthwise;
}

TranslatedFile from_torchvision_efficientnet(Renaming& names) {
  const Index last = names.count("features") - 1;
  bool is_v2 = false;
  names.move("features.0", "", {{"0", "conv_stem"}, {"1", "bn1"}});
  for (Index stage = 1; stage < last; ++stage) {
    const std::string blocks = child("features", stage);
    for (Index block = 0; names.has(child(blocks, block)); ++block) {
      is_v2 |= move_mobile_block(names, child(blocks, block) + ".block",
                                 fmt::format("blocks.{}.{}", stage - 1, block));
    }
  }
  names.move(child("features", last), "", {{"0", "conv_head"}, {"1", "bn2"}});
  names.move("classifier.1", "classifier");
  return names.finish(is_v2 ? Naming::torchvision_efficientnet_v2
                            : Naming::torchvision_efficientnet);
}

// torchvision lists the blocks without their stages. The small network has 11, and the large 15.
TranslatedFile from_torchvision_mobilenet_v3(Renaming& names) {
  const bool is_small = !names.has("features.13");
  const std::vector<Index> depths =
      is_small ? std::vector<Index>{1, 2, 3, 2, 3} : std::vector<Index>{1, 2, 3, 4, 2, 3};
  names.move("features.0", "", {{"0", "conv_stem"}, {"1", "bn1"}});
  Index next = 1;
  for (std::size_t stage = 0; stage < depths.size(); ++stage) {
    for (Index block = 0; block < depths[stage]; ++block) {
      move_mobile_block(names, child("features", next++) + ".block",
                        fmt::format("blocks.{}.{}", stage, block));
    }
  }
  names.move(child("features", next), fmt::format("blocks.{}.0", depths.size()),
             {{"0", "conv"}, {"1", "bn1"}});
  names.reshape("classifier.0.weight", "conv_head.weight", 4);
  names.move("classifier", "", {{"0", "conv_head"}, {"3", "classifier"}});
  return names.finish(Naming::torchvision_mobilenet_v3);
}

// torchvision's published DenseNets are from the time when a module's name could have a dot in it.
TranslatedFile from_old_densenet(Renaming& names) {
  const auto layer = [](Index block, Index i) {
    return fmt::format("features.denseblock{}.denselayer{}", block, i);
  };
  for (Index block = 1; names.has(layer(block, 1)); ++block) {
    for (Index i = 1; names.has(layer(block, i)); ++i) {
      names.move(
          layer(block, i), layer(block, i),
          {{"norm.1", "norm1"}, {"conv.1", "conv1"}, {"norm.2", "norm2"}, {"conv.2", "conv2"}});
    }
  }
  return names.finish(Naming::unchanged);
}

template <class Rename>
std::shared_ptr<TensorFile> renamed(const std::shared_ptr<TensorFile>& file, Rename new_name) {
  auto result = std::make_shared<RenamedFile>(file);
  for (const StoredTensor& tensor : file->tensors())
    result->add_alias(tensor, new_name(tensor.name), tensor.dims);
  return result;
}

// These wrappers can stand around any part of a network.
std::string without_inner_wrappers(const std::string& name) {
  std::vector<std::string> parts = split(name, '.');
  std::erase_if(parts, [](const std::string& part) {
    return is_among(part, {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"});
  });
  return join(parts, ".");
}

// Returns the first part of all names with its dot, or "" if they differ in it.
std::string shared_module(const TensorFile& file) {
  std::optional<std::string> shared;
  for (const StoredTensor& tensor : file.tensors()) {
    if (tensor.name == "n_averaged") continue;  // AveragedModel keeps it beside its module.
    const std::string module = tensor.name.substr(0, tensor.name.find('.') + 1);
    if (shared && *shared != module) return "";
    shared = module;
  }
  return shared.value_or("");
}

}  // namespace

std::shared_ptr<TensorFile> without_wrappers(std::shared_ptr<TensorFile> file,
                                             const std::string& wanted) {
  constexpr int kMaxWrappers = 4;
  if (without_inner_wrappers(wanted) == wanted) file = renamed(file, without_inner_wrappers);
  for (int i = 0; i < kMaxWrappers && file->find(wanted) == nullptr; ++i) {
    const std::string prefix = shared_module(*file);
    // torchvision's networks without their classifier have all tensors in `features`.
    if (prefix.empty() || prefix == "features.") break;
    file = renamed(file, [&](const std::string& name) {
      return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
    });
  }
  return file;
}

TranslatedFile in_timm_names(const std::shared_ptr<TensorFile>& file) {
  Renaming names(file);
  for (const char* base : {"", "vit", "dinov2", "dinov2_with_registers", "resnet", "convnext"}) {
    if (names.has(child(base, "embeddings.cls_token"))) return from_transformers_vit(names, base);
    if (names.has(child(base, "embedder.embedder"))) return from_transformers_resnet(names, base);
    if (names.has(child(base, "encoder.stages.0.layers.0.dwconv")))
      return from_transformers_convnext(names, base);
  }
  if (names.has("mask_token") && names.has("blocks.0.ls1")) return from_meta_dinov2(names);
  if (names.has("class_token")) return from_torchvision_vit(names);
  if (names.has("features.1.0.layer_scale")) return from_torchvision_convnext(names);
  if (names.has("features.1.0.block")) return from_torchvision_efficientnet(names);
  if (names.has("features.1.block")) return from_torchvision_mobilenet_v3(names);
  if (names.has("features.denseblock1.denselayer1.norm.1")) return from_old_densenet(names);
  return {file};
}

}  // namespace trainerd::inline models
