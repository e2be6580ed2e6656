#include "models/plan/patterns.h"

#include <algorithm>
#include <array>

namespace trainerd::inline models {
namespace {

// A Site is one node of a subgraph, from which a pattern looks at its neighbours.
struct Site {
  const Model& model;
  const Subgraph& graph;
  Index position;

  const FusedNode& node() const { return graph.nodes[position]; }
  const Form& form() const { return node().form; }
  template <class AnOp>
  const AnOp* as() const {
    return std::get_if<AnOp>(&model.nodes[node().node].op);
  }
  bool is_product() const { return as<Conv>() != nullptr || as<TokenDense>() != nullptr; }

  // These two return nothing if only one of the two nodes is frozen.
  std::optional<Site> writer_of(std::size_t input) const {
    const auto writer = std::ranges::find(graph.nodes, node().inputs[input], &FusedNode::output);
    if (writer == graph.nodes.end()) return std::nullopt;
    return neighbour(writer - graph.nodes.begin());
  }
  std::optional<Site> only_reader() const {
    Index reads = 0;
    Index reader = 0;
    for (Index other = position + 1; other < std::ssize(graph.nodes); ++other) {
      const Index count = std::ranges::count(graph.nodes[other].inputs, node().output);
      reads += count;
      if (count > 0) reader = other;
    }
    return reads == 1 ? neighbour(reader) : std::nullopt;
  }

  // This returns the node's batch norm if that has nothing fused but, perhaps, a plain ReLU.
  const BatchNorm* as_simple_norm() const {
    const auto* norm = as<BatchNorm>();
    const bool is_simple =
        norm != nullptr && !norm->add && !norm->activation && !form().pool && !form().ceiling;
    return is_simple ? norm : nullptr;
  }

  Rewrite with(bool Form::*flag) const {
    Rewrite rewrite{node(), position};
    rewrite.fused.form.*flag = true;
    return rewrite;
  }
  // The node takes on its reader's work, and moves to its place.
  Rewrite absorbing_reader(const Site& reader) const {
    Rewrite rewrite{node(), reader.position, position};
    rewrite.fused.output = reader.node().output;
    return rewrite;
  }
  // The node takes on the work and the parameters of the node that writes one of its inputs.
  Rewrite absorbing_writer(const Site& writer, std::size_t input) const {
    Rewrite rewrite{node(), position, writer.position};
    rewrite.fused.inputs[input] = writer.node().inputs[0];
    for (const Index tensor : writer.node().parameters) rewrite.fused.parameters.push_back(tensor);
    return rewrite;
  }

 private:
  std::optional<Site> neighbour(Index other) const {
    if (model.nodes[graph.nodes[other].node].is_frozen != model.nodes[node().node].is_frozen)
      return std::nullopt;
    return Site{model, graph, other};
  }
};

using Match = std::optional<Rewrite>;

Match fold_the_stem(const Site& site) {
  return site.as<Conv>() != nullptr ? Match(site.with(&Form::folds_pixels)) : std::nullopt;
}

Match bias_with_activation(const Site& site) {
  const auto reader = site.as<TokenDense>() != nullptr ? site.only_reader() : std::nullopt;
  const auto* activation = reader ? reader->as<Activation>() : nullptr;
  if (!reader || activation == nullptr || !activation->keeps_zeros()) return std::nullopt;
  Rewrite rewrite = site.absorbing_reader(*reader);
  rewrite.fused.form.activation = *activation;
  return rewrite;
}

Match bias_in_the_product(const Site& site) {
  return site.is_product() && !site.form().activation ? Match(site.with(&Form::library_adds_bias))
                                                      : std::nullopt;
}

Match moments_in_the_conv(const Site& site) {
  const auto reader = site.as<Conv>() != nullptr ? site.only_reader() : std::nullopt;
  if (!reader || reader->as<BatchNorm>() == nullptr ||
      reader->node().inputs[0] != site.node().output) {
    return std::nullopt;
  }
  Rewrite rewrite = site.with(&Form::writes_moments);
  rewrite.dependent = reader->position;
  return rewrite;
}

Match norm_with_capped_relu(const Site& site) {
  const auto reader = site.as_simple_norm() != nullptr ? site.only_reader() : std::nullopt;
  const auto* relu = reader ? reader->as<Relu>() : nullptr;
  if (!reader || relu == nullptr || !relu->is_capped()) return std::nullopt;
  Rewrite rewrite = site.absorbing_reader(*reader);
  rewrite.fused.form.ceiling = relu->ceiling;
  return rewrite;
}

Match norm_with_pool(const Site& site) {
  const auto reader = site.as_simple_norm() != nullptr ? site.only_reader() : std::nullopt;
  const auto* pool = reader ? reader->as<Pool>() : nullptr;
  if (!reader || pool == nullptr || pool->kind != Pool::Kind::max) return std::nullopt;
  Rewrite rewrite = site.absorbing_reader(*reader);
  rewrite.fused.form.pool = *pool;
  return rewrite;
}

Match norm_with_shortcut_norm(const Site& site) {
  const auto* norm = site.as<BatchNorm>();
  const auto writer = norm != nullptr && norm->add ? site.writer_of(1) : std::nullopt;
  const BatchNorm* shortcut = writer && writer->only_reader() ? writer->as_simple_norm() : nullptr;
  if (!writer || shortcut == nullptr || shortcut->relu) return std::nullopt;
  Rewrite rewrite = site.absorbing_writer(*writer, 1);
  rewrite.fused.form.addend_norm = *shortcut;
  return rewrite;
}

Match norm_in_the_next_conv(const Site& site) {
  const auto writer = site.as<Conv>() != nullptr ? site.writer_of(0) : std::nullopt;
  const auto* norm = writer && writer->only_reader() ? writer->as<BatchNorm>() : nullptr;
  if (!writer || norm == nullptr || norm->add || writer->form().pool) return std::nullopt;
  Rewrite rewrite = site.absorbing_writer(*writer, 0);
  rewrite.fused.form.input_norm = *norm;
  rewrite.fused.form.input_ceiling = writer->form().ceiling;
  return rewrite;
}

Match norm_in_the_conv_before(const Site& site) {
  const auto reader = site.as<Conv>() != nullptr ? site.only_reader() : std::nullopt;
  const auto* norm = reader ? reader->as<BatchNorm>() : nullptr;
  if (!reader || norm == nullptr || reader->node().inputs[0] != site.node().output)
    return std::nullopt;
  Rewrite rewrite = site.absorbing_reader(*reader);
  if (norm->add) rewrite.fused.inputs.push_back(reader->node().inputs[1]);
  for (const Index tensor : reader->node().parameters) rewrite.fused.parameters.push_back(tensor);
  rewrite.fused.form.output_norm = *norm;
  rewrite.fused.form.ceiling = reader->form().ceiling;
  return rewrite;
}

Match activation_in_the_next_product(const Site& site) {
  const auto writer = site.is_product() ? site.writer_of(0) : std::nullopt;
  const auto* activation = writer && writer->only_reader() ? writer->as<Activation>() : nullptr;
  if (!writer || activation == nullptr || !activation->keeps_zeros()) return std::nullopt;
  Rewrite rewrite = site.absorbing_writer(*writer, 0);
  rewrite.fused.form.input_activation = *activation;
  return rewrite;
}

Match plain_images(const Site& site) {
  const auto reads_images = [](const FusedNode& node) {
    return std::ranges::count(node.inputs, kImages) > 0;
  };
  const bool is_only_reader = site.as<Conv>() != nullptr &&
                              site.node().inputs == std::vector{kImages} &&
                              std::ranges::count_if(site.graph.nodes, reads_images) == 1;
  return is_only_reader ? Match(site.with(&Form::reads_plain_input)) : std::nullopt;
}

Match norm_gradients_in_the_conv(const Site& site) {
  return site.form().input_norm ? Match(site.with(&Form::differentiates_input_norm)) : std::nullopt;
}

// The norm moves up to the add's place, because other layers may read the sum before it.
Match add_with_layer_norm(const Site& site) {
  const auto add = site.as<LayerNorm>() != nullptr ? site.writer_of(0) : std::nullopt;
  if (!add || add->as<Add>() == nullptr) return std::nullopt;
  const FusedNode& sum = add->node();
  if (site.model.shapes[sum.inputs[1]] != site.model.shapes[sum.output]) return std::nullopt;
  Rewrite rewrite{site.with(&Form::adds_inputs).fused, add->position, site.position};
  rewrite.fused.inputs = sum.inputs;
  rewrite.fused.side_output = sum.output;
  return rewrite;
}

Match totals_in_the_last_block(const Site& site) { return site.with(&Form::totals_in_last_block); }

Match second_pass_backwards(const Site& site) {
  return site.as<BatchNorm>() != nullptr ? Match(site.with(&Form::walks_backwards)) : std::nullopt;
}

template <Match (*Find)(const Site&)>
constexpr Pattern pattern(const char* name) {
  return {name, [](const Model& model, const Subgraph& graph, Index position) {
            return Find({model, graph, position});
          }};
}

// A max pool joins its norm after the moments, which would otherwise change how its ties fall in
// their trial.
constexpr std::array kPatterns{
    pattern<fold_the_stem>("folded stem"),
    pattern<bias_with_activation>("bias with activation"),
    pattern<bias_in_the_product>("bias in the product"),
    pattern<moments_in_the_conv>("moments in the convolution"),
    pattern<norm_with_capped_relu>("batch norm with ReLU6"),
    pattern<norm_with_pool>("batch norm with max pool"),
    pattern<norm_with_shortcut_norm>("batch norm with the shortcut's"),
    pattern<norm_in_the_next_conv>("batch norm in the next convolution"),
    pattern<norm_gradients_in_the_conv>("batch norm's gradients in the convolution"),
    pattern<add_with_layer_norm>("add with layer norm"),
    pattern<totals_in_the_last_block>("totals in the last block"),
    pattern<second_pass_backwards>("second pass backwards"),
};

constexpr std::array kFixedPatterns{
    pattern<norm_with_capped_relu>("batch norm with ReLU6"),
    pattern<norm_in_the_next_conv>("batch norm in the next convolution"),
    pattern<activation_in_the_next_product>("activation in the next product"),
    pattern<plain_images>("plain images"),
    pattern<norm_in_the_conv_before>("batch norm in the convolution before"),
};

}  // namespace

Subgraph Rewrite::applied_to(Subgraph graph) const {
  graph.nodes[place] = fused;
  if (absorbed) graph.nodes.erase(graph.nodes.begin() + *absorbed);
  return graph;
}

std::span<const Pattern> patterns() { return kPatterns; }

void rewrite_all(const Pattern& pattern, const Model& model, Subgraph& graph,
                 const std::function<bool(const Rewrite&)>& consider) {
  // Rewrites move the nodes, so each is found by its place in the model.
  for (Index node = 0; node < std::ssize(model.nodes); ++node) {
    const auto found = std::ranges::find(graph.nodes, node, &FusedNode::node);
    if (found == graph.nodes.end()) continue;
    const Match rewrite = pattern.match(model, graph, found - graph.nodes.begin());
    if (rewrite && consider(*rewrite)) graph = rewrite->applied_to(std::move(graph));
  }
}

Subgraph with_fixed_forms(const Model& model, const Backend& backend, const KernelSpecs& specs,
                          Subgraph graph) {
  for (const Pattern& pattern : kFixedPatterns) {
    rewrite_all(pattern, model, graph,
                [&](const Rewrite& rewrite) { return backend.fuses(specs.of(rewrite.fused)); });
  }
  return graph;
}

}  // namespace trainerd::inline models
