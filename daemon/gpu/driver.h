#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd {

using CardId = std::array<char, 16>;

struct Card {
  std::string name;
  int capability = 0;  // 90 for sm_90.
  CardId uuid{};
};

// What NVIDIA's driver says. That needs none of the toolkit, so it comes before a plug-in is
// chosen.
struct Driver {
  int cuda_version = 0;     // The newest that it runs, as major * 1000 + minor * 10.
  std::vector<Card> cards;  // Those that CUDA_VISIBLE_DEVICES leaves.

  // Throws BadInput if there is no driver, or it has no card for us.
  static Driver ask();
};

// Whether this machine has an NVIDIA GPU, be its driver there or not.
bool has_nvidia_device(const Path& root = "/");

}  // namespace trainerd
