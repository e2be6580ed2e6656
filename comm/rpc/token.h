// Tokens are the shared secrets by which a user's processes authenticate each other.
#pragma once

#include "base/file.h"

namespace trainerd::inline comm {

std::string random_token();
// The result is never 0, so 0 can stand for "no process".
std::uint64_t random_id();
// Creates the file so that only its owner can read it. Throws Failure.
void write_token_if_absent(const Path& file, const std::string& token);

// A Keyring holds the tokens that a process offers and accepts.
struct Keyring {
  std::string own;
  // These token files and folders are reread on every use, because a peer may create them later.
  std::vector<Path> places{};

  // Uses $TRAINERD_TOKEN, or else the token in the user's config folder, which is created on first
  // use. `own` is empty if there is neither. Throws BadInput if others can read the file.
  static Keyring of_user();

  std::vector<std::string> tokens() const;
};

}  // namespace trainerd::inline comm
