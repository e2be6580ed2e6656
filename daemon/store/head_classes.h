// These functions relate the classes of a trained head to those of the data, and say what was
// assumed where the weights do not name theirs.
#pragma once

#include "base/file.h"
#include "data/discovery/classes.h"

namespace trainerd::store {

// Returns a text for a message, like "'ant', 'bee', 'cat', 'dog', 'eel' and 3 more".
std::string first_names(const std::vector<std::string>& names);

// Classes that are only numbered have no names. Class 3 of two data sets need not be the same
// thing.
bool has_names(const ClassMap& classes);

// Returns, for each of `wanted`, the head's output that has its name, or -1 if no single one has.
std::vector<Index> rows_by_name(const ClassMap& head, const ClassMap& wanted);
// Logs which classes keep their rows of the head, given the result of rows_by_name.
void log_kept_rows(const ClassMap& head, const ClassMap& wanted, const std::vector<Index>& rows);

// Warns if --class_names puts a name on another output than the weights themselves do.
void warn_of_moved_names(const ClassMap& head, const ClassMap& given);

// Logs that the head's outputs are taken for the data's classes, in the data's order. If the
// weights may come from PyTorch, it warns where ImageFolder would have ordered them otherwise.
void log_assumed_order(const Path& weights, const ClassMap& classes, bool is_foreign);
// Logs that the head's outputs are known only by their numbers, where there is no data.
void log_numbered_outputs(const Path& weights, Index count, bool is_foreign);

}  // namespace trainerd::store
