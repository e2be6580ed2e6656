// A TensorFile is a source of named tensors in PyTorch's layouts, whatever the file's format.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd::inline models {

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string name;
  std::vector<Index> dims;
  std::string type = "F32";  // The types have safetensors' names, such as BF16 and I64.
};

class TensorFile {
 public:
  virtual ~TensorFile() = default;

  const Path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  // Returns null if the file has no such tensor.
  const StoredTensor* find(std::string_view name) const;

  // This throws BadInput unless the file has a floating-point tensor of this name and shape.
  void read(const std::string& name, const std::vector<Index>& dims, std::span<float> values);

 protected:
  explicit TensorFile(Path path) : path_(std::move(path)) {}
  TensorFile(TensorFile&&) = default;
  TensorFile& operator=(TensorFile&&) = default;

  // This throws BadInput if the name is taken.
  void add(StoredTensor tensor);
  void set_metadata(Metadata metadata) { metadata_ = std::move(metadata); }

 private:
  // This reads tensors()[index], which has a floating-point type and the size of `values`.
  virtual void read_values(Index index, std::span<float> values) = 0;

  Path path_;
  Metadata metadata_;
  std::vector<StoredTensor> tensors_;
  std::map<std::string, Index, std::less<>> index_of_;
};

// Returns the size of an element of F16, BF16, F32 or F64, and 0 for any other type.
Index float_type_bytes(std::string_view type);
// `bytes` holds as many little-endian elements of a floating-point type as `values` has.
void to_floats(std::string_view type, std::span<const std::byte> bytes, std::span<float> values);

// Opens a file that the user has named, so any error is a BadInput.
File open_as_input(const Path& path);

// Opens a file in the format that its content has. `key` chooses among the state dicts of a
// PyTorch file that has several. Throws BadInput.
std::shared_ptr<TensorFile> open_tensor_file(const Path& path, const std::string& key = "");

}  // namespace trainerd::inline models
