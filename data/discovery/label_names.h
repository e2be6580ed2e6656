// These functions bring the labels of all of a reading's sources into one vocabulary.

#pragma once

#include "data/discovery/open.h"
#include "data/discovery/source.h"

namespace trainerd::inline data {

// This decides what negative labels mean, gives names to numbered labels, and unifies the Unicode
// forms of names. It returns where the names came from, or "" if the labels are their own names.
// It clears a class list that does not fit, and throws BadInput if a flag gave that list.
std::string unify_labels(Reading& reading, const DataOptions& options);

}  // namespace trainerd::inline data
