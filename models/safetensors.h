#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd {

// The safetensors format: the length of a JSON header in 8 bytes, the header, then the tensors'
// bytes with no gaps.

using Metadata = std::map<std::string, std::string>;

struct TensorView {
  std::string name;
  std::vector<Index> dims;
  std::span<const std::byte> bytes;
  std::string type = "F32";
};

// All that precedes the tensors' bytes. It depends on nothing but its arguments.
std::string safetensors_header(std::span<const TensorView> tensors, const Metadata& metadata);

// The file appears whole or not at all.
void write_safetensors(const Path& path, std::span<const TensorView> tensors,
                       const Metadata& metadata);

class SafetensorsReader {
 public:
  struct Entry {
    std::string name;
    std::vector<Index> dims;
    std::string type;
    Range bytes;  // In the file.
  };

  // Throws BadInput unless the header is sound and accounts for every byte of the file.
  explicit SafetensorsReader(const Path& path);

  const Path& path() const { return file_.path(); }
  const std::string& header() const { return header_; }
  const Metadata& metadata() const { return metadata_; }
  const std::vector<Entry>& entries() const { return entries_; }  // In the file's order.
  const Entry* find(std::string_view name) const;

  // Throws BadInput unless the file has a float tensor of this name and shape.
  void read(const std::string& name, const std::vector<Index>& dims, std::span<float> values);
  void read_bytes(Index offset, std::span<std::byte> into) { file_.read_exactly(offset, into); }

 private:
  void parse_header();
  [[noreturn]] void refuse(std::string_view why) const;

  File file_;
  std::string header_;
  Metadata metadata_;
  std::vector<Entry> entries_;
};

}  // namespace trainerd
