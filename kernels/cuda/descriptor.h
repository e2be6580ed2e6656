// A Descriptor owns an object of cuDNN's graph API, and keeps alive those that it refers to.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::inline kernels::cuda {

// On an error this throws Failure. `action` completes "cuDNN could not".
void check(cudnnStatus_t status, const char* action);

class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return node_->handle; }

  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, Index count,
                  const void* values);
  template <class Value>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, Value value) {
    return set(name, type, 1, &value);
  }
  Descriptor& set_numbers(Attribute name, const std::vector<Index>& numbers);
  Descriptor& set_parts(Attribute name, const std::vector<Descriptor>& parts);
  Descriptor& set_part(Attribute name, const Descriptor& part) { return set_parts(name, {part}); }

  // This returns false if cuDNN does not support what was described, which is not an error.
  [[nodiscard]] bool try_finalize();
  Descriptor& finalize();

  Index number(Attribute name) const;
  // The text is empty if cuDNN cannot give it.
  std::string text(Attribute name) const;
  std::vector<Descriptor> parts(Attribute name, cudnnBackendDescriptorType_t type) const;
  // Only an engine has these.
  std::vector<cudnnBackendNumericalNote_t> numerical_notes() const;

 private:
  struct Node {
    Node() = default;
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node() { cudnnBackendDestroyDescriptor(handle); }

    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<Descriptor> needs;
  };

  Index read(Attribute name, cudnnBackendAttributeType_t type, Index most, void* values) const;

  std::shared_ptr<Node> node_;
};

}  // namespace trainerd::inline kernels::cuda
