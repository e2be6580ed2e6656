#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::cuda {
namespace {

// Where a part lies in the rows of the whole, in units of packs or, if it is not aligned, of
// values.
struct Part {
  unsigned first;
  unsigned length;
  unsigned row;  // The part's own, with its padding.
  unsigned whole_row;
  unsigned reach;  // What it fills in the whole. The last part fills the padding too.
};

template <class Unit>
__global__ void insert_part(Part part, In<Unit> from, Out<Unit> whole) {
  const unsigned row = thread_index() / part.reach;
  const unsigned unit = thread_index() % part.reach;
  if (row >= from.size / part.row) return;
  whole[row * part.whole_row + part.first + unit] =
      unit < part.length ? from[row * part.row + unit] : Unit{};
}

template <class Unit>
__global__ void extract_part(Part part, In<Unit> whole, Out<Unit> to) {
  if (thread_index() >= to.size) return;
  const unsigned row = thread_index() / part.row;
  const unsigned unit = thread_index() % part.row;
  to[thread_index()] =
      unit < part.length ? whole[row * part.whole_row + part.first + unit] : Unit{};
}

template <class T>
class ConcatKernel final : public Kernel {
 public:
  ConcatKernel(const Concat& /*op*/, const KernelSpec& spec, Queue queue)
      : queue_(queue), rows_(Nhwc{spec.output}.rows()) {
    for (const Shape& input : spec.inputs) is_aligned_ &= input.c % kLanes == 0;
    const auto units = [&](Index channels) {
      return static_cast<unsigned>(channels / (is_aligned_ ? kLanes : 1));
    };
    const unsigned whole_row = units(Nhwc{spec.output}.channels());
    unsigned first = 0;
    for (const Shape& input : spec.inputs) {
      const unsigned length = units(input.c);
      parts_.push_back({first, length, units(Nhwc{input}.channels()), whole_row, length});
      first += length;
    }
    parts_.back().reach = whole_row - parts_.back().first;
  }

  Needs needs() const override { return {}; }
  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    is_aligned_ ? insert<Pack<T>>(at) : insert<T>(at);
  }
  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    is_aligned_ ? extract<Pack<T>>(at) : extract<T>(at);
  }

 private:
  template <class Unit>
  void insert(const Operands& at) const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      launch(queue_, insert_part<Unit>, Grid::of(rows_ * part.reach), part,
             {at.inputs[i], rows_ * part.row}, {at.output, rows_ * part.whole_row});
    }
  }
  template <class Unit>
  void extract(const Operands& at) const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      launch(queue_, extract_part<Unit>, Grid::of(rows_ * part.row), part,
             {at.output_gradient, rows_ * part.whole_row},
             {at.input_gradients[i], rows_ * part.row});
    }
  }

  Queue queue_;
  Index rows_;
  bool is_aligned_ = true;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Concat& op, const KernelSpec& spec, Queue queue) {
  return make_typed<ConcatKernel>(op, spec, queue);
}

}  // namespace trainerd::cuda
