// Downloads the small public data sets (MNIST, Fashion-MNIST and CIFAR-10) and checks their hashes.
// A `mirror` is the URL of a folder to use in place of the set's own site, or is empty.
#pragma once

#include "base/file.h"

namespace trainerd::store {

// Downloads the files that `folder` lacks, and returns its absolute path. An empty `folder` stands
// for ./NAME. Throws BadInput, or Failure if a download fails.
Path fetch_dataset(const std::string& name, const Path& folder, const std::string& mirror);

// Downloads MNIST if `folder` is new, is empty, or holds nothing but a part of MNIST.
void fetch_mnist_if_absent(const Path& folder, const std::string& mirror);

}  // namespace trainerd::store
