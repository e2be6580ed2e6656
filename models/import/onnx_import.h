// This imports a network that PyTorch, or another tool, has exported to ONNX (see docs/onnx.md).
//
//   onnx_file        reads the file, and checks its limits and its external data
//   module_state     says which parameter or buffer of the module an initializer is
//   translation      walks the graph, and calls a function of ops.h for each node
//   network_writer   writes the resulting layers as a model file
//
// From there on the network is a model file like any other, and the initializers are its weights.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/io/model_file.h"
#include "models/io/tensor_file.h"

namespace trainerd::inline models {

struct ImportedOnnx {
  ModelText text;
  Index classes = 0;
  std::shared_ptr<TensorFile> weights;  // They have the names and the layouts of the state dict.
  std::vector<std::string> warnings;    // They say how the network differs from the module.
  std::vector<std::string> notes;       // They say what was assumed or passed over.

  // A BadInput names the file, and the node if one is at fault.
  static ImportedOnnx read(const Path& path);
  void log_notices() const;
};

// An ONNX file has no magic number, so it is known by its name.
bool is_onnx_path(const Path& path);

}  // namespace trainerd::inline models
