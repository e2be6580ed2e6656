#include "models/optim/layer_groups.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>
#include <variant>

namespace trainerd::inline models {
namespace {

// A segment holds the tensors between two points of the graph through which all of the data flows.
// A residual block is one segment, and so is each layer of a plain chain.
using Segment = std::vector<Index>;

std::vector<Segment> segments_of(const Model& model) {
  std::vector<Index> last_reader(model.shapes.size(), -1);
  for (Index n = 0; n < std::ssize(model.nodes); ++n) {
    for (const Value input : model.nodes[n].inputs) last_reader[input] = n;
  }
  std::vector<bool> depends_on_images(model.shapes.size());
  depends_on_images[kImages] = true;
  // The tensors behind any other value, such as a layer scale, belong where that value is read.
  std::vector<Segment> behind(model.shapes.size());

  std::vector<Segment> segments(1);
  Index read_until = last_reader[kImages];
  for (Index n = 0; n < std::ssize(model.nodes); ++n) {
    const Node& node = model.nodes[n];
    const bool has_images =
        std::ranges::any_of(node.inputs, [&](Value input) { return depends_on_images[input]; });
    depends_on_images[node.output] = has_images;
    Segment& tensors = has_images ? segments.back() : behind[node.output];
    for (const Value input : node.inputs) {
      const Segment earlier = std::exchange(behind[input], {});
      tensors.insert(tensors.end(), earlier.begin(), earlier.end());
    }
    tensors.insert(tensors.end(), node.parameters.begin(), node.parameters.end());
    if (!has_images) continue;
    if (read_until <= n && !tensors.empty()) segments.emplace_back();
    read_until = std::max(read_until, last_reader[node.output]);
  }
  return segments;
}

// The parent of "a.b.c" is "a.b", and that of "a" is "".
std::string_view parent_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// These are the modules that the tensors' names imply. A numbered module has layers inside it and a
// name that ends in a digit. It is a block, unless it holds other numbered modules, as a stage
// does.
class Modules {
 public:
  explicit Modules(const Model& model) {
    for (const Parameter& tensor : model.tensors) {
      bool is_around_block = false;
      for (std::string_view module = parent_of(parent_of(tensor.name)); !module.empty();
           module = parent_of(module)) {
        if (is_around_block) around_blocks_.insert(module);
        if (module.back() < '0' || module.back() > '9') continue;
        numbered_.insert(module);
        is_around_block = true;
      }
    }
  }

  bool has_blocks() const { return !numbered_.empty(); }
  bool is_stage(std::string_view module) const { return around_blocks_.contains(module); }
  // Returns the innermost numbered module that holds the tensor, or "".
  std::string_view numbered_around(std::string_view tensor) const {
    std::string_view module = parent_of(tensor);
    while (!module.empty() && !numbered_.contains(module)) module = parent_of(module);
    return module;
  }
  // Returns the outermost module that holds the tensor but no block, or else the tensor's layer.
  std::string_view outside_blocks(std::string_view tensor) const {
    std::string_view module = parent_of(tensor);
    for (std::string_view outer = parent_of(module);
         !outer.empty() && !numbered_.contains(outer) && !is_stage(outer); outer = parent_of(outer))
      module = outer;
    return module;
  }

 private:
  std::set<std::string_view> numbered_;
  std::set<std::string_view> around_blocks_;
};

// A stage's own layers, such as its downsampling, share the group of the block after them. Any
// other layer outside the blocks stays in the group before it.
std::vector<bool> starts_of_blocks(const Model& model, const Modules& modules,
                                   const std::vector<Segment>& segments) {
  std::vector<bool> starts(segments.size());
  std::string_view current;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    bool is_first = true;
    for (const Index tensor : segments[i]) {
      const std::string_view module = modules.numbered_around(model.tensors[tensor].name);
      if (module.empty()) continue;
      if (std::exchange(is_first, false))
        starts[i] = module != current && !modules.is_stage(current);
      current = module;
    }
  }
  return starts;
}

// A segment of vectors alone, such as a norm, stays in the group before it.
std::vector<bool> starts_of_layers(const Model& model, const std::vector<Segment>& segments) {
  std::vector<bool> starts;
  starts.reserve(segments.size());
  for (const Segment& segment : segments) {
    starts.push_back(std::ranges::any_of(
        segment, [&](Index tensor) { return model.tensors[tensor].dims.size() > 1; }));
  }
  return starts;
}

// This finds the tensors after the mean that follows the last block, if there is one.
std::set<Index> tensors_after_pooling(const Model& model, const Modules& modules) {
  std::set<Index> tensors;
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (std::holds_alternative<Mean>(node->op)) return tensors;
    for (const Index tensor : node->parameters) {
      if (!modules.numbered_around(model.tensors[tensor].name).empty()) return {};
      tensors.insert(tensor);
    }
  }
  return {};
}

}  // namespace

std::vector<Index> groups_from_head(const Model& model) {
  const Modules modules(model);
  const std::string_view head = modules.outside_blocks(model.head_weight().name);
  const std::set<Index> pooled = tensors_after_pooling(model, modules);
  const auto is_in_head = [&](Index tensor) {
    const std::string_view name = model.tensors[tensor].name;
    // timm gives a ViT's register tokens the head's rate.
    if (std::ranges::count(model.head().parameters, tensor) > 0 || name == "reg_token") return true;
    return modules.has_blocks() &&
           (pooled.contains(tensor) || (!head.empty() && modules.outside_blocks(name) == head));
  };
  std::vector<Segment> segments = segments_of(model);
  for (Segment& segment : segments) std::erase_if(segment, is_in_head);
  const std::vector<bool> starts = modules.has_blocks() ? starts_of_blocks(model, modules, segments)
                                                        : starts_of_layers(model, segments);

  std::vector<Index> groups(model.tensors.size());
  Index group = 1;
  for (Index i = std::ssize(segments) - 1; i >= 0; --i) {
    for (const Index tensor : segments[i]) groups[tensor] = group;
    if (starts[i]) ++group;
  }
  return groups;
}

}  // namespace trainerd::inline models
