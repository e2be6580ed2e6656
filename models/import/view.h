// An ONNX tensor has any axes in any order, but a layer's output is always [channels, rows,
// columns] for each sample. A View maps the one onto the other, as strides do in PyTorch. So
// Reshape, Transpose and Expand only change a view, and a copy is made only if the next layer needs
// its input in another order. The permutations around attention or a layer norm then cost nothing.
#pragma once

#include <optional>
#include <vector>

#include "models/import/onnx_file.h"

namespace trainerd::importer {

// An axis is a product of factors, as a number is made of digits. For example, the first axis of
// [batch * heads, tokens, width] has two. No factor has the size 1.
struct Factor {
  static constexpr Index kBatch = -1;    // Each position is another sample.
  static constexpr Index kRepeated = 0;  // Each position has the same values.

  Index size;
  Index stride;  // It counts logical indices of one sample, or is one of the two above.

  bool is_batch() const { return stride == kBatch; }
  bool is_repeated() const { return stride == kRepeated; }
  bool is_stored() const { return stride > 0; }
  bool operator==(const Factor&) const = default;
};
using Factors = std::vector<Factor>;  // The outermost comes first.

using LayerId = Index;

// The stored factors of a view reach each value of the layer's output exactly once. A file that was
// exported with a batch of 1 has no batch factor, and simply describes one sample.
struct View {
  LayerId layer;
  std::vector<Factors> axes;

  // This is the view of a layer whose output has `dims`, in that order.
  static View contiguous(LayerId layer, const Dims& dims);

  Dims dims() const;
  Index rank() const { return std::ssize(axes); }
  Factors flat() const { return flat({0, rank()}); }
  Factors flat(Range range) const;
  // This is the same view of another layer, whose output has the same shape.
  View of(LayerId other) const { return {other, axes}; }
  // The caller has checked that the view broadcasts to `dims`.
  View expanded(const Dims& dims) const;
  // This is the same view of a copy, which holds the stored factors in `order`.
  View of_copy(LayerId copy, const Factors& order) const;
};

// Returns one factor, or none for the size 1.
Factors factor(Index size, Index stride);
Factors operator+(Factors first, const Factors& second);
Index product(const Factors& factors);
bool has_batch(const Factors& factors);
// Returns the stored ones among `factors`, in the order in which the layer holds them.
Factors in_stored_order(Factors factors);
// This joins neighbours that are also neighbours in the layer.
Factors merged(const Factors& factors);

// Splits `factors` into axes of `dims`. That fails if an axis would end inside a factor that it
// does not divide, or inside the batch.
std::optional<std::vector<Factors>> grouped(const Factors& factors, const Dims& dims);
// Splits factors of both lists until their sizes are the same, and returns false if it cannot.
bool align(Factors& first, Factors& second);

}  // namespace trainerd::importer
