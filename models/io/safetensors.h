// This file reads and writes the safetensors format, which holds the length of a JSON header in 8
// bytes, the header, and then the tensors' bytes with no gaps.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/io/tensor_file.h"

namespace trainerd::inline models {

struct TensorView {
  std::string name;
  std::vector<Index> dims;
  std::span<const std::byte> bytes;
  std::string type = "F32";
};

// The result is all that precedes the tensors' bytes. Equal arguments give equal bytes.
std::string safetensors_header(std::span<const TensorView> tensors, const Metadata& metadata);

// The file appears atomically.
void write_safetensors(const Path& path, std::span<const TensorView> tensors,
                       const Metadata& metadata);

class SafetensorsReader final : public TensorFile {
 public:
  struct Entry : StoredTensor {
    Range bytes;  // They count from the start of the file.
  };

  // This throws BadInput unless the header is valid and accounts for every byte of the file.
  explicit SafetensorsReader(const Path& path);

  const File& file() const { return file_; }
  const std::string& header() const { return header_; }
  const std::vector<Entry>& entries() const { return entries_; }  // They are in file order.
  void read_bytes(Index offset, std::span<std::byte> into) { file_.read_exactly(offset, into); }

 private:
  void parse_header();
  void read_values(Index index, std::span<float> values) override;
  [[noreturn]] void refuse(std::string_view why) const;

  File file_;
  std::string header_;
  std::vector<Entry> entries_;
};

}  // namespace trainerd::inline models
