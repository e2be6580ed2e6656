// A RenamedFile shows the tensors of another file under new names, and may combine several of them.
#pragma once

#include <functional>

#include "models/io/tensor_file.h"

namespace trainerd::inline models {

class RenamedFile final : public TensorFile {
 public:
  using Reader = std::function<void(TensorFile& source, std::span<float> values)>;

  // The file starts with no tensors.
  explicit RenamedFile(std::shared_ptr<TensorFile> source)
      : TensorFile(source->path()), source_(std::move(source)) {
    set_metadata(source_->metadata());
  }

  // Shows `original` as it is stored. `dims` may differ from its own only in axes of length 1.
  void add_alias(const StoredTensor& original, std::string name, std::vector<Index> dims) {
    add_computed({std::move(name), std::move(dims), original.type},
                 [original](TensorFile& source, std::span<float> values) {
                   source.read(original.name, original.dims, values);
                 });
  }

  void add_computed(StoredTensor tensor, Reader reader) {
    add(std::move(tensor));
    readers_.push_back(std::move(reader));
  }

 private:
  void read_values(Index index, std::span<float> values) override {
    readers_[index](*source_, values);
  }

  std::shared_ptr<TensorFile> source_;
  std::vector<Reader> readers_;
};

}  // namespace trainerd::inline models
