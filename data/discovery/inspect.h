// These functions find corrupt images by decoding them in full.

#pragma once

#include "data/loading/bad_records.h"
#include "data/loading/read_ahead.h"

namespace trainerd::inline data {

// An ImageCheck decodes one sample in full, and throws BadRecord if it is bad.
using ImageCheck = std::function<void(Index sample, const StoredImage&)>;
void decode_and_discard(Index sample, const StoredImage& image);

// This runs `check` on all threads, and passes each slice to `each` with `error` set in its bad
// images.
void inspect(const SharedDataset& dataset, BatchSampler sampler, Index read_ahead_bytes,
             const std::function<void(ReadAhead::Slice&)>& each,
             const ImageCheck& check = decode_and_discard);

// This returns the samples that a checkpoint lists as bad and that have not been repaired since.
std::vector<BadSample> recheck_bad_samples(const Data& data, std::string_view saved,
                                           Index read_ahead_bytes);

}  // namespace trainerd::inline data
