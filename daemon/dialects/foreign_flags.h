#pragma once

#include "daemon/job/flags.h"

namespace trainerd {

// The flags of the tools that trainerd replaces, where it has none of that name. docs/migrating.md
// describes them.

std::span<const Flag> tf_flags();
std::span<const Flag> paddle_flags();
std::span<const Flag> summaries_flags();
// These tune what trainerd does not have, and cannot change a result.
std::span<const Flag> idle_flags();
// These are harmless only at their `fallback`. Their `help` says why.
std::span<const Flag> refused_flags();
// What a translation leaves for the job.
std::span<const Flag> translation_flags();

}  // namespace trainerd
