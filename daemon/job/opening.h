#pragma once

#include "comm/exchange.h"
#include "data/open.h"

namespace trainerd {

// A collective. All workers end with the same data, or with a SharedError.
Data open_together(DataOptions options, Exchange& exchange);

// Warns of classes that look alike, are empty, or are far smaller than others.
void warn_of_odd_classes(const Data& data, bool balances_classes);

}  // namespace trainerd
