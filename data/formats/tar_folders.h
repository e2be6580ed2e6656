// The folders in a tar, or else the tar's name, give classes and splits to images with no label.

#pragma once

#include <set>

#include "data/formats/scan.h"

namespace trainerd::inline data {

// These are the folders from the top of a tar down to a member.
using Folders = std::vector<std::string>;

// "n01440764" may be a class. "train-000017", "shard_3" and "00017" are shards.
bool could_be_class(std::string_view stem);

// This is true for a folder such as cat/masks, if `all` also has cat/images.
bool is_folder_of_masks(const Folders& folders, const std::set<Folders>& all);

// This gives each folder of images a class, which may be missing, and a split. If all images share
// one folder, its name is a class only if `may_be_one_class`. At the top of the tar, `stem` stands
// for that name. It throws BadInput if the classes could be above or below the splits.
std::map<Folders, Label> labels_of_folders(const std::set<Folders>& all, std::string_view stem,
                                           bool may_be_one_class);

}  // namespace trainerd::inline data
