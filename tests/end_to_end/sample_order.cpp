// Usage: sample_order SAMPLES SEED EPOCH
//
// This prints the order in which an epoch visits the images of class folders, so that a test can
// give PyTorch the same batches.

#include <fmt/core.h>
#include <string>
#include <vector>

#include "data/loading/order.h"

int main(int count, char** arguments) {
  using namespace trainerd;
  const std::vector<std::string> words(arguments + 1, arguments + count);
  const Index samples = std::stol(words.at(0));
  for (Index position = 0; position < samples; ++position) {
    fmt::print("{}\n",
               shuffled(position, samples, std::stoul(words.at(1)), std::stol(words.at(2))));
  }
}
