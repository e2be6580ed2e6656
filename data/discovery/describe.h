// This function words where one split's images and labels come from.

#pragma once

#include "data/discovery/source.h"

namespace trainerd::inline data {

// `sources` are those that gave the split its `images`.
Account::Reading describe(std::string name, Index images,
                          const std::vector<const ScannedSource*>& sources, Split split,
                          const Reading& reading);

}  // namespace trainerd::inline data
