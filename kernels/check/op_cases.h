// These cases cover every form of every op, and every back end is checked on all of them.
#pragma once

#include <string>
#include <vector>

#include "kernels/form.h"

namespace trainerd::inline kernels {

struct OpCase {
  std::string name;
  Op op;
  std::vector<Shape> inputs;
  bool has_two_readers = false;  // Its output gradient then comes in two parts.
  bool keeps_factors = false;
  float input_range = 1;  // The inputs lie between this and its negative.
  Form form{};            // It must not change what the kernel takes and gives.
};

// Channel counts fall on and off the vector widths.
inline std::vector<OpCase> small_op_cases() {
  constexpr WindowAxis kOne{1};
  constexpr WindowAxis kSame{3, 1, 1, 1};
  constexpr WindowAxis kHalve{2, 2};
  constexpr WindowAxis kUneven{3, 2, 0, 1};
  constexpr WindowAxis kStem{7, 2, 3, 3};
  constexpr WindowAxis kDilated{3, 1, 2, 2, 2};
  constexpr float kWideInputs = 4;  // They reach past both corners of a hard sigmoid.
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
      {"conv in narrow groups", Conv{16, {kUneven, kSame}, 4}, {kWhole}},
      {"depthwise conv", Conv{11, {kUneven, kUneven}, 11, true, true}, {kOdd}},
      {"conv larger than its input", Conv{16, {kSame, kSame}}, {{3, 16, 1, 1}}},
      {"conv padded past its reach",
       Conv{4, {{2, 1, 3, 2}, {1, 1, 2, 0}}, 1, true},
       {{1, 5, 2, 3}}},
      {"conv over many samples", Conv{8, {kSame, kSame}, 1, true}, {{37, 8, 8, 8}}},
      {"dilated conv", Conv{7, {kDilated, {2, 2, 1, 0, 3}}, 1, true}, {kOdd}},
      {"dilated conv of three channels", Conv{8, {kDilated, kDilated}}, {{2, 3, 6, 6}}},
      {"dilated depthwise conv", Conv{11, {kDilated, kDilated}, 11}, {kOdd}},
      {"depthwise conv 7x7", Conv{32, {{7, 1, 3, 3}, {7, 1, 3, 3}}, 32, true}, {kWhole}},
      {"depthwise conv 5x5 with a stride",
       Conv{20, {{5, 2, 2, 2}, {5, 2, 2, 2}}, 20},
       {{2, 20, 6, 19}}},
      {"depthwise conv padded past its reach",
       Conv{5, {{2, 1, 3, 2}, {1, 3, 2, 0}}, 5},
       {{1, 5, 2, 3}}},
      {"depthwise conv with two filters each", Conv{12, {kSame, kSame}, 6}, {{2, 6, 4, 4}}},
      {"conv of patches", Conv{12, {{4, 4}, {4, 4}}, 1, true}, {{2, 3, 8, 12}}},
      {"conv 1x1 of odd channels", Conv{21, {}}, {kOdd}},
      {"conv 1x1 of vectors", Conv{7, {}, 1, true, true}, {{3, 20}}},
      {"dense without a bias", Dense{.units = 9, .bias = false}, {{3, 16}}},
      {"token dense", TokenDense{16}, {{2, 32, 5, 1}}},
      {"token dense without a bias", TokenDense{5, false}, {kOdd}},
      {"layer norm", LayerNorm{}, {kWhole}},
      {"layer norm of odd channels", LayerNorm{1e-2F}, {kOdd}},
      {"layer norm of vectors", LayerNorm{}, {{3, 21}}},
      {"attention", Attention{2}, {{2, 96, 5, 1}}},
      {"attention with odd heads", Attention{3, 0.7F}, {{2, 45, 3, 2}}},
      {"attention of three inputs", Attention{2}, {{2, 12, 3, 1}, {2, 12, 7, 1}, {2, 12, 7, 1}}},
      {"mean", Mean{}, {kOdd}},
      {"resize", Resize{3, 9}, {kOdd}},
      {"resize with antialiasing", Resize{8, 3, true}, {kOdd}},
      {"drop path", DropPath{0.4F}, {{9, 5, 2, 2}}},
      {"GELU", Activation{Activation::Kind::gelu}, {kOdd}, false, false, kWideInputs},
      {"SiLU", Activation{Activation::Kind::silu}, {kOdd}, false, false, kWideInputs},
      {"sigmoid", Activation{Activation::Kind::sigmoid}, {kOdd}, false, false, kWideInputs},
      {"hard sigmoid",
       Activation{Activation::Kind::hard_sigmoid},
       {kOdd},
       false,
       false,
       kWideInputs},
      {"hard swish", Activation{Activation::Kind::hard_swish}, {kOdd}, false, false, kWideInputs},
      {"scale", Scale{1.5F, -0.25F}, {kOdd}},
      {"add of a vector", Add{}, {kOdd, {3, 11}}},
      {"multiply", Multiply{}, {kOdd, kOdd}},
      {"multiply by a vector", Multiply{}, {kOdd, {3, 11}}},
      {"concat of rows", Concat{SampleAxis::rows}, {kOdd, {3, 11, 1, 7}, {3, 11, 2, 7}}},
      {"parameter with channels last", Learned{kOdd}, {}},
      {"parameter with channels first", Learned{kWhole, false}, {}},
      {"reshape to tokens", Reshape{{1, 11, 35, 1}}, {kOdd}},
      {"reshape across channels", Reshape{{1, 7, 5, 11}}, {kOdd}},
      {"transpose", Transpose{{2, 16, 2, 8}, {2, 0, 3, 1}, {1, 4, 8, 16}}, {kWhole}},
      {"transpose of pixels", Transpose{{11, 5, 7}, {0, 2, 1}, {1, 11, 7, 5}}, {kOdd}},
      {"slice of channels", Slice{SampleAxis::channels, {3, 10}}, {kOdd}},
      {"slice of rows", Slice{SampleAxis::rows, {1, 3}}, {kWhole}},
      {"slice of columns with a step", Slice{SampleAxis::columns, {1, 6}, 2}, {kOdd}},
      {"dense on an image", Dense{10}, {kOdd}},
      {"dense with ReLU", Dense{300, true}, {{5, 48}}},
      {"dense on one sample", Dense{3}, {{1, 600}}},
      {"dense on a few samples", Dense{21, true}, {{6, 20, 2, 2}}},
      {"dense as factors", Dense{13, true}, {{7, 12, 2, 2}}, false, true},
      {"batch norm", BatchNorm{}, {kOdd}},
      {"batch norm with ReLU and no scale", BatchNorm{1e-3F, false, false, true}, {kWhole}},
      {"batch norm with add", BatchNorm{.add = true}, {kOdd, kOdd}},
      {"batch norm with add and ReLU", BatchNorm{.add = true, .relu = true}, {kOdd, kOdd}},
      {"batch norm with SiLU", BatchNorm{.activation = Activation::Kind::silu}, {kOdd}},
      {"batch norm with hard swish", BatchNorm{.activation = Activation::Kind::hard_swish}, {kOdd}},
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
      {"binary cross-entropy", ElementwiseLoss{}, {{6, 21}}, false, false, kWideInputs},
      {"squared error", ElementwiseLoss{ElementwiseLoss::Kind::squared_error}, {{5, 3}}},
  };
}

// The large cases fill several of a GPU's thread blocks.
inline std::vector<OpCase> op_cases() {
  constexpr Shape kWide{5, 267, 9, 7};
  const std::vector<OpCase> large{
      {"conv of many pixels", Conv{130, {}, 1, true, true}, {{2, 2, 19, 17}}},
      {"conv for Tensor Cores", Conv{64, {{3, 1, 1, 1}, {3, 1, 1, 1}}}, {{2, 64, 4, 4}}},
      {"batch norm of two gradients", BatchNorm{.add = true, .relu = true}, {kWide, kWide}, true},
      {"batch norm with GELU and two gradients",
       BatchNorm{.activation = Activation::Kind::gelu},
       {kWide},
       true},
      {"batch norm of many pixels", BatchNorm{.relu = true}, {{3, 17, 37, 31}}},
      {"depthwise conv of many pixels",
       Conv{9, {{3, 2, 1, 1}, {3, 2, 1, 1}}, 9, true},
       {{2, 9, 61, 40}}},
      {"layer norm of many tokens", LayerNorm{}, {{2, 267, 70, 1}}},
      {"attention of many tokens", Attention{2}, {{1, 384, 70, 1}}},
      {"attention with a wide head", Attention{1}, {{1, 76, 3, 1}, {1, 76, 67, 1}, {1, 76, 67, 1}}},
      {"multiply of many pixels", Multiply{}, {{2, 17, 37, 31}, {2, 17}}},
      {"mean of many pixels", Mean{}, {{2, 17, 37, 31}}},
      {"softmax cross-entropy of many classes", SoftmaxCrossEntropy{}, {{11, 1001}}},
      {"binary cross-entropy of many tags", ElementwiseLoss{}, {{3, 300}}},
  };
  std::vector<OpCase> all = small_op_cases();
  all.insert(all.end(), large.begin(), large.end());
  return all;
}

}  // namespace trainerd::inline kernels
