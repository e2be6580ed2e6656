#pragma once

#include "comm/group/options.h"

namespace trainerd {

// While a job runs it has a hidden folder among the checkpoints, for its generations and drafts.
// All that it writes passes through there, so removing that folder stops even a frozen process.

Path mark_of(const Path& train_dir, std::uint64_t job);
bool is_mark(const Path& path);
// With the train folder, if that is missing.
void make_mark(const Path& train_dir, std::uint64_t job, std::error_code& error);
// Also the train folder, if `make_mark` made it and it has nothing of a run.
void remove_mark(const Path& train_dir, std::uint64_t job);
// So that nothing more can be made in it, or moved out of it. Throws Failure.
void revoke(const Path& folder);

// It gives each generation's number to whoever links a file under it first.
std::shared_ptr<Arbiter> make_folder_arbiter(Path train_dir);

}  // namespace trainerd
