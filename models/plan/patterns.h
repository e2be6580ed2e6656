// A pattern finds the layers of a model that could take one Form, and says how to rewrite them.
#pragma once

#include <span>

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

// Each pattern builds on the forms that the earlier ones have given.
std::span<const Pattern> patterns();

}  // namespace trainerd::inline models
