// These functions open a run's data on all workers, and check it for likely mistakes.
#pragma once

#include "comm/exchange.h"
#include "daemon/config/run_config.h"
#include "data/discovery/audit.h"

namespace trainerd::train {

// These two are collectives: all workers end with the same data, or with a SharedError. The second
// makes synthetic data for a benchmark, and otherwise logs what was read and what looks wrong in a
// sample of it. `known_classes` are those of the checkpoint or the weights.
Data open_together(DataOptions options, Exchange& exchange);
Data open_run_data(const config::RunConfig& config, const ClassMap& known_classes,
                   Exchange& exchange);

// Throws BadInput if the data has one class, from which a classifier can learn nothing.
void require_several_classes(const Data& data, const Path& path);
// Finds classes whose names look alike, that are empty, or that are far smaller than others.
std::vector<Finding> find_odd_classes(const Data& data, bool balances_classes);
void warn_of_odd_classes(const Data& data, bool balances_classes);
// Returns the error message if `count` is past --max_bad_records.
std::optional<std::string> too_many_bad_records(Index count, const config::InputOptions& input,
                                                const Data& data);

}  // namespace trainerd::train
