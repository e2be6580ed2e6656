#pragma once

#include "base/file.h"

namespace trainerd {

std::string random_token();
// Never 0.
std::uint64_t random_id();
// Makes a file that only its owner can read, unless there is one. Throws Failure.
void keep_token(const Path& file, const std::string& token);

// The tokens that a process may prove itself with, and accepts.
struct Keyring {
  std::string own;
  // Files of more, or folders of such files. They are read each time, since a peer may make them.
  std::vector<Path> places{};

  // $TRAINERD_TOKEN, or else the one in the user's config folder, which is made on first use. `own`
  // is empty if there is neither. Throws BadInput for a file that others can read.
  static Keyring of_user();

  std::vector<std::string> tokens() const;
};

}  // namespace trainerd
