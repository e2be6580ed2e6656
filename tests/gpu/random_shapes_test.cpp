// The kernels whose indexing is hardest run on random shapes, against the reference.

#include "kernels/check/op_suite.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

class RandomCases {
 public:
  explicit RandomCases(Index seed) : random_(random_block(3, Purpose::synthetic, seed, 0, 0)) {}

  std::vector<OpCase> one_of_each() {
    const Shape input{up_to(3), up_to(20), up_to(7), up_to(9)};
    const Index groups = up_to(8);
    return {{"depthwise conv", Conv{input.c, window(), input.c, true}, {input}},
            {"grouped conv",
             Conv{groups * 2 * up_to(4), window(), groups},
             {input.with_channels(groups * 4 * up_to(2))}},
            {"resize", Resize{up_to(12), up_to(12), random_.chance(0.5)}, {input}},
            {"layer norm", LayerNorm{0.1F}, {input.with_channels(up_to(150))}},
            {"multiply", Multiply{}, {input, {input.n, input.c}}},
            transpose(input),
            attention()};
  }

 private:
  Index up_to(Index most) { return 1 + random_.below(most); }

  // The padding before an axis makes sure that the window fits.
  Window window() {
    const auto axis = [&] {
      WindowAxis some{up_to(6), up_to(3), 0, random_.below(3), up_to(2)};
      some.pad_before = some.span() - 1;
      return some;
    };
    return {axis(), axis()};
  }

  OpCase transpose(Shape input) {
    std::vector<Index> order{0, 1, 2, 3};
    for (Index i = 3; i > 0; --i) std::swap(order[i], order[random_.below(i + 1)]);
    input.c *= 2;
    const Shape output = random_.chance(0.5) ? input : Shape{1, input.h, input.c, input.w};
    return {"transpose", Transpose{{2, input.c / 2, input.h, input.w}, order, output}, {input}};
  }

  OpCase attention() {
    const Index heads = up_to(3);
    const Shape queries{up_to(2), heads * up_to(10), up_to(140)};
    const Shape keys{queries.n, queries.c, up_to(5)};
    if (random_.chance(0.5)) return {"attention", Attention{heads}, {keys, queries, queries}};
    return {"attention", Attention{heads}, {queries, keys, keys}};
  }

  RandomStream random_;
};

}  // namespace

TEST_CASE("the GPU's kernels agree with the reference on random shapes") {
  const auto device = open_device(Precision::fp32, true);
  for (Index seed = 0; seed < 12; ++seed) {
    INFO("seed " << seed);
    for (const OpCase& op : RandomCases(seed).one_of_each()) {
      CHECK_NONE(op_mismatches(*device, op, random_operands(op), 1e-4));
    }
  }
}

}  // namespace trainerd
