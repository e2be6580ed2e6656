#include "kernels/cuda/descriptor.h"

#include <array>

#include "base/error.h"

namespace trainerd::inline kernels::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles;
  handles.reserve(descriptors.size());
  for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.get());
  return handles;
}

}  // namespace

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw Failure("cuDNN could not {}: {} {}", action, cudnnGetErrorString(status), detail.data());
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : node_(std::make_shared<Node>()) {
  check(cudnnBackendCreateDescriptor(type, &node_->handle), "make a descriptor");
}

Descriptor& Descriptor::set(Attribute name, cudnnBackendAttributeType_t type, Index count,
                            const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, count, values), "set an attribute");
  return *this;
}

Descriptor& Descriptor::set_numbers(Attribute name, const std::vector<Index>& numbers) {
  return set(name, CUDNN_TYPE_INT64, std::ssize(numbers), numbers.data());
}

Descriptor& Descriptor::set_parts(Attribute name, const std::vector<Descriptor>& parts) {
  node_->needs.insert(node_->needs.end(), parts.begin(), parts.end());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts), handles_of(parts).data());
}

bool Descriptor::try_finalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(get()), "finalize a descriptor");
  return *this;
}

Index Descriptor::read(Attribute name, cudnnBackendAttributeType_t type, Index most,
                       void* values) const {
  Index count = 0;
  check(cudnnBackendGetAttribute(get(), name, type, most, &count, values), "read an attribute");
  return count;
}

Index Descriptor::number(Attribute name) const {
  Index value = 0;
  read(name, CUDNN_TYPE_INT64, 1, &value);
  return value;
}

std::string Descriptor::text(Attribute name) const try {
  std::string text(read(name, CUDNN_TYPE_CHAR, 0, nullptr), '\0');
  read(name, CUDNN_TYPE_CHAR, std::ssize(text), text.data());
  return text;
} catch (const Failure&) {
  return {};
}

// cuDNN fills in descriptors that the caller has made.
std::vector<Descriptor> Descriptor::parts(Attribute name, cudnnBackendDescriptorType_t type) const {
  const bool is_list = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
  const Index most = is_list ? read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr) : 1;
  std::vector<Descriptor> parts;
  while (std::ssize(parts) < most) parts.emplace_back(type).node_->needs.push_back(*this);
  if (parts.empty()) return parts;
  const Index count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles_of(parts).data());
  parts.erase(parts.begin() + std::min(count, most), parts.end());
  return parts;
}

std::vector<cudnnBackendNumericalNote_t> Descriptor::numerical_notes() const {
  // A later cuDNN may have more notes than our header.
  std::vector<cudnnBackendNumericalNote_t> notes(
      read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, 0, nullptr));
  if (notes.empty()) return notes;
  notes.resize(read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes),
                    notes.data()));
  return notes;
}

}  // namespace trainerd::inline kernels::cuda
