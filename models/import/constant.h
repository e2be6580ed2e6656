// Exporters compute shapes, scales and indices with ordinary nodes. A Constant is such a value,
// which the importer works out itself. Everything here throws BadInput.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "models/import/onnx_file.h"

namespace trainerd::importer {

class Constant {
 public:
  enum class Kind { real, integer, boolean };

  // The element at each index is `element(index)`, converted to `kind`.
  Constant(Dims dims, Kind kind, const std::function<double(Index)>& element);
  explicit Constant(const OnnxTensor& tensor);
  static Constant filled(Dims dims, double value, Kind kind = Kind::real);
  static Constant list(const Dims& integers);

  const Dims& dims() const { return dims_; }
  Kind kind() const { return kind_; }
  const std::vector<double>& values() const { return *values_; }
  Index size() const { return std::ssize(*values_); }
  Dims integers() const;
  // This says whether it has elements, and all are equal.
  bool is_uniform() const;

  // The callers of these three have checked that their arguments fit.
  Constant reshaped(Dims dims) const;
  // This is torch.as_strided.
  Constant strided(Dims dims, const Dims& strides, Index offset = 0) const;
  Constant expanded(const Dims& dims) const;

  // A buffer that the module's state dict holds has its name here. Every op drops the name.
  std::string buffer_name;

 private:
  Dims dims_;
  Kind kind_;
  std::shared_ptr<const std::vector<double>> values_;
};

// These are the strides of a contiguous tensor.
Dims strides_of(const Dims& dims);
// This is NumPy's rule.
Dims broadcast(const Dims& first, const Dims& second);

}  // namespace trainerd::importer
