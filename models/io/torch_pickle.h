// This file reads the meaning that PyTorch gives to a pickle: tensors, as views of storages that
// lie outside it. All functions throw a BadInput whose message is only the reason.
#pragma once

#include "models/io/pickle.h"

namespace trainerd::inline models {

struct PickledStorage {
  std::string key;   // The file stores the elements under this name.
  std::string type;  // It has safetensors' name.
  Index element_bytes = 0;
  Index size = 0;  // It counts elements.
};

// All the elements of a PickledTensor lie within its storage.
struct PickledTensor {
  std::string name;
  PickledStorage storage;
  Range extent;  // It spans the storage's elements from the tensor's first to its last.
  std::vector<Index> dims;
  std::vector<Index> strides;
};

// This refuses a pickle that names anything but PyTorch's tensors and Python's plain containers.
void require_plain_data(const Pickle& pickle);

// Returns the storage that a persistent object stands for.
PickledStorage storage_of(const PickledObject& object);

struct PickledStateDict {
  std::string key;  // The keys that lead to it, with dots between them. The root's is empty.
  std::vector<PickledTensor> tensors;
};

// A training checkpoint holds its state dict among other things. This finds the one under `key` or,
// if that is empty, the only one.
PickledStateDict find_state_dict(const Pickle& pickle, const std::string& key);

// This ends the message of a file whose weights the user can save again in a form that we read.
constexpr const char* kHowToSave = "torch.save(model.state_dict(), \"weights.pth\")";

}  // namespace trainerd::inline models
