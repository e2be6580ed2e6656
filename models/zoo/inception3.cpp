#include "models/zoo/inception_block.h"

namespace trainerd::inline models {
namespace {

using namespace inception;

Value block_35(const Block& b, Index pool_filters) {
  return b.net.concat({
      b.branch({{"branch1x1", 64, k1x1}}),
      b.branch({{"branch5x5_1", 48, k1x1}, {"branch5x5_2", 64, k5x5}}),
      b.branch({{"branch3x3dbl_1", 64, k1x1},
                {"branch3x3dbl_2", 96, k3x3},
                {"branch3x3dbl_3", 96, k3x3}}),
      b.average_pool_branch(pool_filters),
  });
}

Value reduce_to_17(const Block& b) {
  return b.net.concat({
      b.branch({{"branch3x3", 384, k3x3Stride2}}),
      b.branch({{"branch3x3dbl_1", 64, k1x1},
                {"branch3x3dbl_2", 96, k3x3},
                {"branch3x3dbl_3", 96, k3x3Stride2}}),
      b.max_pool_branch(),
  });
}

Value block_17(const Block& b, Index width) {
  return b.net.concat({
      b.branch({{"branch1x1", 192, k1x1}}),
      b.branch(
          {{"branch7x7_1", width, k1x1}, {"branch7x7_2", width, k1x7}, {"branch7x7_3", 192, k7x1}}),
      b.branch({{"branch7x7dbl_1", width, k1x1},
                {"branch7x7dbl_2", width, k7x1},
                {"branch7x7dbl_3", width, k1x7},
                {"branch7x7dbl_4", width, k7x1},
                {"branch7x7dbl_5", 192, k1x7}}),
      b.average_pool_branch(192),
  });
}

Value reduce_to_8(const Block& b) {
  return b.net.concat({
      b.branch({{"branch3x3_1", 192, k1x1}, {"branch3x3_2", 320, k3x3Stride2}}),
      b.branch({{"branch7x7x3_1", 192, k1x1},
                {"branch7x7x3_2", 192, k1x7},
                {"branch7x7x3_3", 192, k7x1},
                {"branch7x7x3_4", 192, k3x3Stride2}}),
      b.max_pool_branch(),
  });
}

Value block_8(const Block& b, Pool::Kind pool) {
  const Value direct = b.branch({{"branch1x1", 320, k1x1}});
  const Value shallow = b.branch({{"branch3x3_1", 384, k1x1}});
  const Value deep = b.branch({{"branch3x3dbl_1", 448, k1x1}, {"branch3x3dbl_2", 384, k3x3}});
  return b.net.concat({
      direct,
      b.chain(shallow, {{"branch3x3_2a", 384, k1x3}}),
      b.chain(shallow, {{"branch3x3_2b", 384, k3x1}}),
      b.chain(deep, {{"branch3x3dbl_3a", 384, k1x3}}),
      b.chain(deep, {{"branch3x3dbl_3b", 384, k3x1}}),
      pool == Pool::Kind::average
          ? b.average_pool_branch(192)
          : b.chain(b.net.max_pool(b.input, k3x3), {{"branch_pool", 192, k1x1}}),
  });
}

}  // namespace

// As in tf_cnn_benchmarks, it has no auxiliary head, no dropout, and a max pool in its last block.
Value build_inception3(ModelBuilder& net) {
  const Block stem{net, "", kImages};
  Value x = stem.branch({{"Conv2d_1a_3x3", 32, k3x3Stride2},
                         {"Conv2d_2a_3x3", 32, k3x3Valid},
                         {"Conv2d_2b_3x3", 64, k3x3}});
  x = stem.chain(net.max_pool(x, k3x3Stride2),
                 {{"Conv2d_3b_1x1", 80, k1x1}, {"Conv2d_4a_3x3", 192, k3x3Valid}});
  x = net.max_pool(x, k3x3Stride2);
  x = block_35({net, "Mixed_5b.", x}, 32);
  x = block_35({net, "Mixed_5c.", x}, 64);
  x = block_35({net, "Mixed_5d.", x}, 64);
  x = reduce_to_17({net, "Mixed_6a.", x});
  x = block_17({net, "Mixed_6b.", x}, 128);
  x = block_17({net, "Mixed_6c.", x}, 160);
  x = block_17({net, "Mixed_6d.", x}, 160);
  x = block_17({net, "Mixed_6e.", x}, 192);
  x = reduce_to_8({net, "Mixed_7a.", x});
  x = block_8({net, "Mixed_7b.", x}, Pool::Kind::average);
  x = block_8({net, "Mixed_7c.", x}, Pool::Kind::max);
  net.set_statistics_decay(0.999F);
  return net.head("fc", net.global_average(x));
}

}  // namespace trainerd::inline models
