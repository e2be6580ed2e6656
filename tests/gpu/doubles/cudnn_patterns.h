// The double of cuDNN keeps a descriptor's attributes, and reads a graph of them as a Convolution.
#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <stdexcept>

#include "tests/gpu/doubles/cudnn_compute.h"

namespace gpu_double {

using Index = std::int64_t;
using Name = cudnnBackendAttributeName_t;

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::vector<char> bytes;
  };

  cudnnBackendDescriptorType_t type;
  std::map<Name, Attribute> attributes{};
  bool is_final = false;
  Convolution graph{};
  Index engine = 0;

  // These throw std::out_of_range for an attribute that is missing or has another type.
  template <class T>
  std::vector<T> list(Name name, cudnnBackendAttributeType_t expected) const {
    const Attribute& attribute = attributes.at(name);
    if (attribute.type != expected) throw std::out_of_range("type");
    std::vector<T> values(attribute.bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), attribute.bytes.data(),
                values.size() * sizeof(T));
    return values;
  }
  template <class T>
  T one(Name name, cudnnBackendAttributeType_t expected) const {
    return list<T>(name, expected).at(0);
  }
  std::vector<Index> numbers(Name name) const { return list<Index>(name, CUDNN_TYPE_INT64); }
  const Descriptor& part(Name name) const {
    return *static_cast<Descriptor*>(one<void*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR));
  }
};

inline void require(bool holds) {
  if (!holds) throw std::out_of_range("value");
}

// This throws std::out_of_range for a graph that is not one of the patterns that cuDNN fuses.
Convolution graph_of(const Descriptor& graph);

}  // namespace gpu_double
