#pragma once

#include "data/bad_records.h"
#include "data/read_ahead.h"

namespace trainerd {

// Reads an itinerary's samples and decodes each of them whole, on all threads. `each` gets the
// slices in turn, with `fault` set in the images that are bad.
void inspect(const SharedDataset& dataset, Itinerary itinerary, Index read_ahead_bytes,
             const std::function<void(ReadAhead::Slice&)>& each);

// Of the samples that a checkpoint names as bad, those that have not been repaired since.
std::vector<BadSample> still_bad(const Data& data, std::string_view saved, Index read_ahead_bytes);

}  // namespace trainerd
