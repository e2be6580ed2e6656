// Inception v3 and v4 are both built from these blocks.
#pragma once

#include "models/zoo/networks.h"

namespace trainerd::inline models::inception {

constexpr WindowShape k1x1{1, 1};
constexpr WindowShape k3x3{3, 3};
constexpr WindowShape k5x5{5, 5};
constexpr WindowShape k1x7{1, 7};
constexpr WindowShape k7x1{7, 1};
constexpr WindowShape k1x3{1, 3};
constexpr WindowShape k3x1{3, 1};
constexpr WindowShape k3x3Valid{3, 3, 1, Padding::valid};
constexpr WindowShape k3x3Stride2{3, 3, 2, Padding::valid};

// A unit is a convolution, a batch norm and a ReLU.
struct Unit {
  const char* name;
  Index filters;
  WindowShape window;
};

// All branches of a block start from its input.
struct Block {
  ModelBuilder& net;
  std::string prefix;
  Value input;
  bool learns_scale = false;

  Value chain(Value x, std::initializer_list<Unit> units) const {
    for (const Unit& unit : units) {
      const std::string name = prefix + unit.name;
      x = net.conv(name + ".conv", x, {unit.filters, net.window(x, unit.window)}, kUnitGain);
      x = net.relu(
          net.batch_norm(name + ".bn", x, {.epsilon = 1e-3F, .learn_scale = learns_scale}));
    }
    return x;
  }
  Value branch(std::initializer_list<Unit> units) const { return chain(input, units); }
  Value average_pool_branch(Index filters, const char* name = "branch_pool") const {
    return chain(net.average_pool(input, k3x3), {{name, filters, k1x1}});
  }
  Value max_pool_branch() const { return net.max_pool(input, k3x3Stride2); }
};

}  // namespace trainerd::inline models::inception
