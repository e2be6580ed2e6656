// These functions complete a reading's account, by naming what lies beside the chosen sources.

#pragma once

#include "data/discovery/survey.h"

namespace trainerd::inline data {

// It adds the groups of images, the shards and the tables that the reading does not use, and the
// shards and folders that are missing. `skipped` are sources that the job has no need to index.
void name_unused(Tree& tree, const Place& place, const Survey& survey, const Sources& skipped,
                 Reading& reading);

// This counts the images that lie among those of the tables, but that no table names. It needs the
// whole reading, since two flags may name tables of one folder.
void count_unlisted_images(Reading& reading);

// This names the tables and the folders of images that IDX files in `path` take priority over.
std::vector<Account::Unused> unused_beside_idx(const SharedStorage& storage, const Path& path);

}  // namespace trainerd::inline data
