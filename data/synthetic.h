#pragma once

#include <string_view>

#include "data/dataset.h"

namespace trainerd {

// Noise with random labels, in the size of "mnist", "cifar10" or "imagenet". With `classes` at 0 it
// has that data set's number of classes too. Every sample is a function of the seed and its index.
Data make_synthetic_data(std::string_view mimics, ImageShape shape, Index classes,
                         std::uint64_t seed);

// White images in the size of MNIST's, all with the label 0.
Data make_blank_data();

}  // namespace trainerd
