// A pattern finds the layers of a model that could take one Form, and says how to rewrite them.
#pragma once

#include <functional>
#include <span>

#include "kernels/backend.h"
#include "models/plan/subgraph.h"

namespace trainerd::inline models {

// Positions index Subgraph::nodes.
struct Rewrite {
  FusedNode fused;
  Index place = 0;                   // The fused node replaces the node at this position.
  std::optional<Index> absorbed{};   // The node at this position goes away.
  std::optional<Index> dependent{};  // This node stays, but now works differently.

  Subgraph applied_to(Subgraph graph) const;
};

struct Pattern {
  const char* name;
  // The node at `position` is the one whose op the fused node keeps.
  std::optional<Rewrite> (*match)(const Model& model, const Subgraph& graph, Index position);
};

// These are a GPU's candidates. Each builds on the forms that the earlier ones have given.
std::span<const Pattern> patterns();

// This calls `consider` with each rewrite that the pattern finds, and applies those that it
// accepts.
void rewrite_all(const Pattern& pattern, const Model& model, Subgraph& graph,
                 const std::function<bool(const Rewrite&)>& consider);

// This gives a graph the forms that the back end always uses.
Subgraph with_fixed_forms(const Model& model, const Backend& backend, const KernelSpecs& specs,
                          Subgraph graph);

}  // namespace trainerd::inline models
