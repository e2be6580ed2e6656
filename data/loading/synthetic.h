// These datasets are generated rather than read, for benchmarks and tests.

#pragma once

#include <string_view>

#include "data/dataset.h"

namespace trainerd::inline data {

// This makes noise with random labels, with as many samples as "mnist", "cifar10" or "imagenet". If
// `classes` is 0, it has as many classes too. A sample depends only on the seed and its index.
Data make_synthetic_data(std::string_view dataset_name, ImageShape shape, Index classes,
                         std::uint64_t seed);

// This makes white images of MNIST's size, all with the label 0.
Data make_blank_data();

}  // namespace trainerd::inline data
