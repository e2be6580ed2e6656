// The tables of the other tools' flags, apart from those that trainerd shares with them.
#pragma once

#include "daemon/config/flags.h"

namespace trainerd::config {

// A Spelling is another tool's flag for the same setting as one of trainerd's own.
struct Spelling {
  std::string_view foreign;
  std::string_view own;
};
std::span<const Spelling> foreign_spellings();

std::span<const Flag> tf_flags();
std::span<const Flag> paddle_flags();
std::span<const Flag> summaries_flags();
// These tune features that trainerd does not have, and cannot change a result.
std::span<const Flag> idle_flags();
// These are accepted only with their default value. Their help text says why.
std::span<const Flag> refused_flags();
// A translation sets these for the job to read.
std::span<const Flag> translation_flags();

}  // namespace trainerd::config
