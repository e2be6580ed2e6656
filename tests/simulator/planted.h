#pragma once

#include "base/host.h"

// meson.build puts calls of this into copies of the product's sources.
inline bool is_planted(const char* bug) {
  static const std::string planted = trainerd::environment("PLANTED_BUG").value_or("");
  return planted == bug;
}
