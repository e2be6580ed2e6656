// These functions let lists and tables decide the splits of images that other sources label.

#pragma once

#include "data/discovery/source.h"

namespace trainerd::inline data {

// Each listed image moves to its list's split. A list that names no labeled image is left unused.
// This throws BadInput if two lists claim many of the same images.
void apply_split_lists(Reading& reading, const std::vector<ScannedSource>& lists);

// A source that names no split, such as labels.csv, gives up the images of a validation table.
void remove_validation_from_training(Reading& reading);

// This gives the reading's main part to one split, as --train_data and --validation_data ask.
// `keeps_validation` lets training data bring its own validation split.
void assign_role(Reading& reading, Split role, bool keeps_validation);

}  // namespace trainerd::inline data
