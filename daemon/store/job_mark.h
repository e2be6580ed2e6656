// A running job marks its train folder with a hidden folder, checkpoints/.job-ID, which holds its
// generation files and its drafts. Every file that the job writes passes through the mark, so
// removing the mark fences off even a frozen process.
#pragma once

#include "comm/membership/options.h"

namespace trainerd::store {

Path mark_of(const Path& train_dir, std::uint64_t job);
bool is_mark(const Path& path);
// Also creates the train folder if it is missing.
void make_mark(const Path& train_dir, std::uint64_t job, std::error_code& error);
// Also removes the train folder, if make_mark created it and no run has written to it.
void remove_mark(const Path& train_dir, std::uint64_t job);
// A job that has begun leaves its mark or a checkpoint in the folder, however it is interrupted.
bool has_traces_of_job(const Path& train_dir);
// Removes `folder` so that no process can create files in it or move them out. Throws Failure.
void revoke(const Path& folder);

// The arbiter gives each generation number to the first process that links a file under it.
std::shared_ptr<Arbiter> make_folder_arbiter(Path train_dir);

}  // namespace trainerd::store
