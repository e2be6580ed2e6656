#include "models/plan/pruning.h"

#include <algorithm>

namespace trainerd::inline models {
namespace {

template <class... Ops>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

bool treats_tokens_alone(const Op& op) {
  return is_any_of<TokenDense, LayerNorm, Activation, Relu, Scale, Dropout, DropPath, Add,
                   Multiply>(op);
}

// This returns how many leading rows of each value are read.
std::vector<Index> rows_read(const Model& model) {
  std::vector<Index> rows(model.shapes.size(), 1);
  rows[model.nodes.back().output] = model.shapes[model.nodes.back().output].h;
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    const auto* slice = std::get_if<Slice>(&node->op);
    for (const Value input : node->inputs) {
      Index read = model.shapes[input].h;
      if (treats_tokens_alone(node->op)) read = std::min(read, rows[node->output]);
      if (slice != nullptr && slice->axis == SampleAxis::rows)
        read = std::min(read, slice->range.end);
      rows[input] = std::max(rows[input], read);
    }
  }
  return rows;
}

}  // namespace

Model without_unread_tokens(Model model) {
  const std::vector<Index> rows = rows_read(model);
  std::vector<Node> nodes;
  for (Node node : model.nodes) {
    const Index kept = rows[node.output];
    if (treats_tokens_alone(node.op) && kept < model.shapes[node.output].h) {
      for (Value& input : node.inputs) {
        Shape shape = model.shapes[input];
        if (shape.h <= kept) continue;
        shape.h = kept;
        const Value sliced = std::ssize(model.shapes);
        model.shapes.push_back(shape);
        nodes.push_back({"read tokens",
                         Slice{SampleAxis::rows, {0, kept}},
                         {input},
                         sliced,
                         {},
                         node.is_frozen});
        input = sliced;
      }
      model.shapes[node.output].h = kept;
    }
    nodes.push_back(std::move(node));
  }
  model.nodes = std::move(nodes);
  return model;
}

}  // namespace trainerd::inline models
