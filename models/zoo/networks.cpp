#include "models/zoo/networks.h"

#include <cmath>

namespace trainerd::inline models {

WeightInit by_fan_out(Index fan_out) {
  return {.kind = Init::Kind::normal, .stddev = std::sqrt(2 / static_cast<double>(fan_out))};
}

Value layer_scale(ModelBuilder& net, const std::string& name, Value x, double start) {
  const Index width = net.shape(x).c;
  const Value factors = net.learned(name, {width}, {{1, width}}, {Init::Kind::constant, start});
  return net.apply(Multiply{}, {x, factors});
}

Value squeeze_excite(ModelBuilder& net, Value x, const SqueezeExcite& block) {
  const auto conv = [&](const std::string& name, Value input, Index filters) {
    return net.conv(name, input, {filters, {}, 1, true}, by_fan_out(filters));
  };
  Value gate = conv(block.reduce_name, net.apply(Mean{}, {x}), block.width);
  gate = conv(block.expand_name, net.apply(block.activation, {gate}), net.shape(x).c);
  return net.apply(Multiply{}, {x, net.apply(block.gate, {gate})});
}

}  // namespace trainerd::inline models
