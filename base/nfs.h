// An NFS client remembers for up to a minute that a file is missing, and what its size and times
// are (see nfs(5)). Code that acts on what another host may just have done calls these functions
// first. On a local disk they change nothing.
#pragma once

#include "base/file.h"

namespace trainerd {

// Makes the client ask the server again about one file or folder. If a folder turns out to have
// changed, the client also forgets which names were missing in it.
void revalidate_entry(const Path& path);
// Does the same for each folder on the way to `path`, and then for `path` itself.
void revalidate(const Path& path);
// Returns whether `path` exists on the server at this moment.
bool exists_now(const Path& path);

// On NFS, an open file goes stale when another host removes or replaces it. So there, this copies
// the file into memory, and `file` reads that copy from then on. Throws Failure.
void protect_from_removal(const File& file);

}  // namespace trainerd
