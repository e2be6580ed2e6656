#pragma once

#include <string>
#include <vector>

#include "kernels/op.h"

namespace trainerd {

struct OpCase {
  std::string name;
  Op op;
  std::vector<Shape> inputs;
  bool has_two_readers = false;  // So its gradient comes in two parts.
  bool keeps_factors = false;
};

// Every form of every op. Channel counts fall on and off the vector widths.
inline std::vector<OpCase> small_op_cases() {
  constexpr Slide kOne{1};
  constexpr Slide kSame{3, 1, 1, 1};
  constexpr Slide kHalve{2, 2};
  constexpr Slide kUneven{3, 2, 0, 1};
  constexpr Slide kStem{7, 2, 3, 3};
  constexpr auto kMax = Pool::Kind::max;
  constexpr auto kAverage = Pool::Kind::average;
  constexpr Shape kOdd{3, 11, 5, 7};
  constexpr Shape kWhole{2, 32, 4, 4};
  return {
      {"conv 3x3", Conv{16, {kSame, kSame}}, {kWhole}},
      {"conv with bias and ReLU", Conv{13, {kSame, kSame}, 1, true, true}, {kOdd}},
      {"conv of one channel", Conv{16, {{5, 1, 2, 2}, {5, 1, 2, 2}}, 1, true}, {{3, 1, 8, 8}}},
      {"conv of three channels", Conv{9, {kStem, kStem}}, {{2, 3, 12, 13}}},
      {"conv 1x1 with a stride", Conv{16, {{1, 2}, {1, 2}}}, {{2, 16, 5, 6}}},
      {"conv 1x7", Conv{8, {kOne, {7, 1, 3, 3}}}, {{2, 8, 3, 9}}},
      {"conv 1x1 with bias and ReLU", Conv{16, {}, 1, true, true}, {kWhole}},
      {"conv with uneven padding", Conv{5, {kUneven, {2, 1, 1, 0}}, 1, true}, {{2, 6, 6, 5}}},
      {"conv in groups", Conv{6, {kSame, kSame}, 3, true}, {{2, 9, 4, 4}}},
      {"conv in wide groups", Conv{32, {kSame, kSame}, 2}, {kWhole}},
      {"depthwise conv", Conv{11, {kUneven, kUneven}, 11, true, true}, {kOdd}},
      {"conv larger than its input", Conv{16, {kSame, kSame}}, {{3, 16, 1, 1}}},
      {"conv padded past its reach",
       Conv{4, {{2, 1, 3, 2}, {1, 1, 2, 0}}, 1, true},
       {{1, 5, 2, 3}}},
      {"conv over many samples", Conv{8, {kSame, kSame}, 1, true}, {{37, 8, 8, 8}}},
      {"dense on an image", Dense{10}, {kOdd}},
      {"dense with ReLU", Dense{300, true}, {{5, 48}}},
      {"dense on one sample", Dense{3}, {{1, 600}}},
      {"dense on a few samples", Dense{21, true}, {{6, 20, 2, 2}}},
      {"dense as factors", Dense{13, true}, {{7, 12, 2, 2}}, false, true},
      {"batch norm", BatchNorm{}, {kOdd}},
      {"batch norm with ReLU and no scale", BatchNorm{1e-3F, false, false, true}, {kWhole}},
      {"batch norm with add", BatchNorm{.add = true}, {kOdd, kOdd}},
      {"batch norm with add and ReLU", BatchNorm{.add = true, .relu = true}, {kOdd, kOdd}},
      {"batch norm of vectors", BatchNorm{}, {{9, 20}}},
      {"batch norm of one value", BatchNorm{}, {{1, 5}}},
      {"max pool rounding down", Pool{kMax, {kHalve, kHalve}}, {kOdd}},
      {"max pool of whole windows", Pool{kMax, {kHalve, kHalve}}, {{2, 11, 4, 6}}},
      {"max pool rounding up", Pool{kMax, {kHalve, kHalve}, true}, {kOdd}},
      {"max pool with overlap", Pool{kMax, {{3, 2, 1, 1}, kUneven}}, {kWhole}},
      {"average pool with padding", Pool{kAverage, {kSame, kSame}}, {kOdd}},
      {"average pool rounding up", Pool{kAverage, {kHalve, kHalve}, true}, {kOdd}},
      {"global average", Pool{kAverage, {{5}, {7}}}, {kOdd}},
      {"inverted dropout", Dropout{0.3F}, {kOdd}},
      {"classic dropout", Dropout{0.5F, false}, {kWhole}},
      {"ReLU", Relu{}, {kOdd}},
      {"ReLU with a ceiling", Relu{0.5F}, {kOdd}},
      {"add", Add{}, {kOdd, kOdd}},
      {"concat of whole blocks", Concat{}, {kWhole, {2, 16, 4, 4}}},
      {"concat of odd parts", Concat{}, {kOdd, {3, 2, 5, 7}, {3, 19, 5, 7}}},
      {"softmax cross-entropy", SoftmaxCrossEntropy{}, {{6, 21}}},
  };
}

// The one suite that every back end runs. The large cases fill several of a GPU's blocks.
inline std::vector<OpCase> op_cases() {
  constexpr Shape kWide{5, 267, 9, 7};
  const std::vector<OpCase> large{
      {"conv of many pixels", Conv{130, {}, 1, true, true}, {{2, 2, 19, 17}}},
      {"conv for Tensor Cores", Conv{64, {{3, 1, 1, 1}, {3, 1, 1, 1}}}, {{2, 64, 4, 4}}},
      {"batch norm of two gradients", BatchNorm{.add = true, .relu = true}, {kWide, kWide}, true},
      {"batch norm of many pixels", BatchNorm{.relu = true}, {{3, 17, 37, 31}}},
      {"softmax cross-entropy of many classes", SoftmaxCrossEntropy{}, {{11, 1001}}},
  };
  std::vector<OpCase> all = small_op_cases();
  all.insert(all.end(), large.begin(), large.end());
  return all;
}

}  // namespace trainerd
