#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// A Part places one input in the output's rows. It counts packs or, if not aligned, single values.
// A concat along the rows joins whole samples, so there each sample counts as one row.
struct Part {
  unsigned first;
  unsigned length;
  unsigned row;  // The input's own row has this length, with its padding.
  unsigned whole_row;
  unsigned reach;  // It fills this much of the output. The last part fills the padding too.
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
  ConcatKernel(const Concat& op, const KernelSpec& spec, Queue queue) : queue_(queue) {
    const auto flattened = [&](Shape shape) {
      if (op.axis == SampleAxis::channels) return Nhwc{shape};
      return Nhwc{{shape.n, Nhwc{shape}.padded().sample_size()}};
    };
    rows_ = flattened(spec.output).rows();
    for (const Shape& input : spec.inputs) is_aligned_ &= flattened(input).shape.c % kLanes == 0;
    const auto units = [&](Index channels) {
      return static_cast<unsigned>(channels / (is_aligned_ ? kLanes : 1));
    };
    const unsigned whole_row = units(flattened(spec.output).channels());
    unsigned first = 0;
    for (const Shape& shape : spec.inputs) {
      const Nhwc input = flattened(shape);
      const unsigned length = units(input.shape.c);
      parts_.push_back({first, length, units(input.channels()), whole_row, length});
      first += length;
    }
    parts_.back().reach = whole_row - parts_.back().first;
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    is_aligned_ ? insert<Pack<T>>(io) : insert<T>(io);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    is_aligned_ ? extract<Pack<T>>(io) : extract<T>(io);
  }

 private:
  template <class Unit>
  void insert(const Operands& io) const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      launch(queue_, insert_part<Unit>, Grid::of(rows_ * part.reach), part,
             {io.inputs[i], rows_ * part.row}, {io.output, rows_ * part.whole_row});
    }
  }
  template <class Unit>
  void extract(const Operands& io) const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      launch(queue_, extract_part<Unit>, Grid::of(rows_ * part.row), part,
             {io.output_gradient, rows_ * part.whole_row},
             {io.input_gradients[i], rows_ * part.row});
    }
  }

  Queue queue_;
  Index rows_ = 0;
  bool is_aligned_ = true;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Concat& op, const KernelSpec& spec, Queue queue) {
  return make_typed<ConcatKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
