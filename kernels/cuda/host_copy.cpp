#include "kernels/cuda/host_copy.h"

#include "kernels/cuda/with_type.h"

namespace trainerd::cuda {
namespace {

// Calls visit(plain index, the GPU's index) for every element.
template <class Visit>
void for_each_element(Nhwc tensor, const Visit& visit) {
  const Shape shape = tensor.shape;
  for (Index i = 0; i < shape.size(); ++i) {
    const Index row = i / shape.sample_size() * shape.pixels() + i % shape.pixels();
    visit(i, row * tensor.channels() + i / shape.pixels() % shape.c);
  }
}

}  // namespace

std::vector<std::byte> to_gpu_form(Nhwc tensor, Precision precision, const float* plain) {
  std::vector<std::byte> bytes(tensor.bytes(precision));
  with_type(precision, [&]<class T>(T /*type*/) {
    T* values = reinterpret_cast<T*>(bytes.data());
    for_each_element(tensor, [&](Index from, Index to) { values[to] = T(plain[from]); });
  });
  return bytes;
}

void from_gpu_form(Nhwc tensor, Precision precision, const std::vector<std::byte>& bytes,
                   float* plain) {
  with_type(precision, [&]<class T>(T /*type*/) {
    const T* values = reinterpret_cast<const T*>(bytes.data());
    for_each_element(tensor, [&](Index to, Index from) { plain[to] = values[from]; });
  });
}

}  // namespace trainerd::cuda
