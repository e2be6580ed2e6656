#include "models/zoo/inception_block.h"

namespace trainerd::inline models {
namespace {

using namespace inception;

Value reduce_to_73(const Block& b) {
  return b.net.concat({b.max_pool_branch(), b.branch({{"conv", 96, k3x3Stride2}})});
}

Value trim_to_71(const Block& b) {
  return b.net.concat({
      b.branch({{"branch0.0", 64, k1x1}, {"branch0.1", 96, k3x3Valid}}),
      b.branch({{"branch1.0", 64, k1x1},
                {"branch1.1", 64, k1x7},
                {"branch1.2", 64, k7x1},
                {"branch1.3", 96, k3x3Valid}}),
  });
}

Value reduce_to_35(const Block& b) {
  return b.net.concat({b.branch({{"conv", 192, k3x3Stride2}}), b.max_pool_branch()});
}

Value block_35(const Block& b) {
  return b.net.concat({
      b.branch({{"branch0", 96, k1x1}}),
      b.branch({{"branch1.0", 64, k1x1}, {"branch1.1", 96, k3x3}}),
      b.branch({{"branch2.0", 64, k1x1}, {"branch2.1", 96, k3x3}, {"branch2.2", 96, k3x3}}),
      b.average_pool_branch(96, "branch3.1"),
  });
}

Value reduce_to_17(const Block& b) {
  return b.net.concat({
      b.branch({{"branch0", 384, k3x3Stride2}}),
      b.branch(
          {{"branch1.0", 192, k1x1}, {"branch1.1", 224, k3x3}, {"branch1.2", 256, k3x3Stride2}}),
      b.max_pool_branch(),
  });
}

Value block_17(const Block& b) {
  return b.net.concat({
      b.branch({{"branch0", 384, k1x1}}),
      b.branch({{"branch1.0", 192, k1x1}, {"branch1.1", 224, k1x7}, {"branch1.2", 256, k7x1}}),
      b.branch({{"branch2.0", 192, k1x1},
                {"branch2.1", 192, k7x1},
                {"branch2.2", 224, k1x7},
                {"branch2.3", 224, k7x1},
                {"branch2.4", 256, k1x7}}),
      b.average_pool_branch(128, "branch3.1"),
  });
}

Value reduce_to_8(const Block& b) {
  return b.net.concat({
      b.branch({{"branch0.0", 192, k1x1}, {"branch0.1", 192, k3x3Stride2}}),
      b.branch({{"branch1.0", 256, k1x1},
                {"branch1.1", 256, k1x7},
                {"branch1.2", 320, k7x1},
                {"branch1.3", 320, k3x3Stride2}}),
      b.max_pool_branch(),
  });
}

Value block_8(const Block& b) {
  const Value direct = b.branch({{"branch0", 256, k1x1}});
  const Value shallow = b.branch({{"branch1_0", 384, k1x1}});
  const Value deep =
      b.branch({{"branch2_0", 384, k1x1}, {"branch2_1", 448, k3x1}, {"branch2_2", 512, k1x3}});
  return b.net.concat({
      direct,
      b.chain(shallow, {{"branch1_1a", 256, k1x3}}),
      b.chain(shallow, {{"branch1_1b", 256, k3x1}}),
      b.chain(deep, {{"branch2_3a", 256, k1x3}}),
      b.chain(deep, {{"branch2_3b", 256, k3x1}}),
      b.average_pool_branch(256, "branch3.1"),
  });
}

}  // namespace

Value build_inception4(ModelBuilder& net) {
  const Block stem{net, "features.", kImages, true};
  Value x = stem.branch({{"0", 32, k3x3Stride2}, {"1", 32, k3x3Valid}, {"2", 64, k3x3}});
  int module = 3;
  const auto add = [&](Value (*block)(const Block&), int count = 1) {
    for (int i = 0; i < count; ++i)
      x = block({net, fmt::format("features.{}.", module++), x, true});
  };
  add(reduce_to_73);
  add(trim_to_71);
  add(reduce_to_35);
  add(block_35, 4);
  add(reduce_to_17);
  add(block_17, 7);
  add(reduce_to_8);
  add(block_8, 3);
  x = net.dropout(net.global_average(x), {0.2F});
  net.set_statistics_decay(0.999F);
  return net.head("last_linear", x);
}

}  // namespace trainerd::inline models
