// These functions divide the training split, for a validation or into folds. Each part gets its
// share of every class, and a group stays in one part. The choice goes by Dataset::identity and by
// the groups' names, so the seed has no effect on it.

#pragma once

#include "data/dataset.h"

namespace trainerd::inline data {

// This moves a fraction of the training split to the validation split. It returns false, and
// changes nothing, if the fraction comes to no sample.
bool hold_out(Data& data, double fraction);
// This makes one fold, counted from 0, the validation split, and the others the training split.
void hold_out_fold(Data& data, int folds, int fold);

// This returns the fold of each of these training samples. Too few samples or groups leave some
// folds empty.
std::vector<int> assign_folds(const Data& data, std::span<const Index> samples, int folds);
// This throws BadInput if the training split cannot fill the folds. Otherwise it returns a warning
// for each way in which they would be uneven.
std::vector<std::string> check_folds(const Data& data, int folds);

// This throws BadInput if a group has samples in both splits.
void require_groups_apart(const Data& data);

}  // namespace trainerd::inline data
