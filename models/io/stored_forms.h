// A layer's tensor is usually one entry of the state dict. But nn.MultiheadAttention keeps the
// weights of several layers in one entry, and `x @ weight` keeps its weight transposed. The model
// then calls its tensors "name[24:]", for the rows from 24 on, and "name[T]". Checkpoints keep
// those names, and weights files have the state dict's own form.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "models/graph/model.h"
#include "models/io/safetensors.h"

namespace trainerd::inline models {

std::string name_of_rows(const std::string& name, Index first_row);
std::string name_of_transpose(const std::string& name);
// This is the reverse of those two.
std::string entry_of(const std::string& tensor);

// This throws BadInput unless the parts of each entry fit together, and no entry appears twice.
void check_stored_forms(const Model& model);

// Shows the entries of a state dict as the model's tensors.
std::shared_ptr<TensorFile> as_model_tensors(std::shared_ptr<TensorFile> file, const Model& model);

// This is the reverse.
class StateDict {
 public:
  explicit StateDict(const std::vector<TensorView>& tensors);
  StateDict(const StateDict&) = delete;
  StateDict& operator=(const StateDict&) = delete;

  const std::vector<TensorView>& entries() const { return entries_; }

 private:
  std::vector<TensorView> entries_;
  std::map<std::string, std::vector<float>> assembled_;  // Some of the entries point into these.
};

}  // namespace trainerd::inline models
