// These functions ask NVIDIA's driver what GPUs there are. That needs no CUDA toolkit, so it can be
// done before a plug-in is chosen.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd::train {

using CardId = std::array<char, 16>;

struct Card {
  std::string name;
  int capability = 0;  // The compute capability sm_90 is 90.
  CardId uuid{};
};

struct Driver {
  int cuda_version = 0;     // This is the newest that it runs, as major * 1000 + minor * 10.
  std::vector<Card> cards;  // CUDA_VISIBLE_DEVICES may hide some.

  // Throws BadInput if there is no driver, or if it shows no GPU.
  static Driver ask();
};

// Returns whether this machine has an NVIDIA GPU, even if it has no driver.
bool has_nvidia_device(const Path& root = "/");

}  // namespace trainerd::train
