#pragma once

#include <optional>
#include <vector>

#include "models/model.h"

namespace trainerd {

// What a sum over the workers takes: the latency, and then its bytes at this rate.
struct LinkSpeed {
  double latency_seconds;
  double bytes_per_second;
};

// What decides whether a dense layer's gradient stays as its factors.
struct FactorTerms {
  Index batch_size = 0;       // Of a step. 0 keeps no factors.
  Index own_samples = 0;      // Whose rows a worker would multiply anyway.
  double flops_per_byte = 0;  // That a worker does while the link sums one. 0 assumes a fast link.
  Index weight_bytes = kFloatBytes;  // On the wire.
};

// The pieces in which a step's sum is exchanged, last layers first.
struct Bucket {
  Range range;
  const Node* factored = nullptr;  // The dense layer whose weight gradient the range is.
};

// Every worker must give the same arguments. The link sets the length of the buckets.
std::vector<Bucket> buckets_of(const Model& model, const FactorTerms& terms,
                               std::optional<LinkSpeed> link);

// Larger buckets would grow MPI's own buffers.
constexpr Index kMostBucketBytes = Index{16} << 20;

}  // namespace trainerd
