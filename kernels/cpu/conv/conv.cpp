#include <bit>
#include <numeric>

#include "base/parallel.h"
#include "kernels/cpu/conv/method.h"

namespace trainerd::inline kernels::cpu {
namespace {

// The choice follows from the shapes alone, never from a timing.
ConvPassPtr make_pass(const Conv& op, Direction direction, const Setup& setup) {
  for (const auto make : {make_first_layer_pass, make_winograd_pass}) {
    if (ConvPassPtr pass = make(op, direction, setup)) return pass;
  }
  return make_onednn_pass(op, direction, setup);
}

// On vectors, as in squeeze-excitation, the weights cost more to rearrange than to multiply.
bool is_dense(const Conv& op, const Setup& setup) {
  return setup.spec.inputs[0].pixels() == 1 && op.window.is_pointwise() && op.groups == 1;
}

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Conv& op, const Setup& setup)
      : epilogue_(setup, op.relu),
        copy_bytes_(first_layer_saved_bytes(op, setup)),
        runs_epilogue_backward_(!is_pointwise(op, setup) || !pointwise_sums_bias(op)) {
    if (is_pointwise(op, setup)) {
      forward_ = make_pointwise_forward(op, setup);
      if (setup.spec.training) backward_.push_back(make_pointwise_backward(op, setup));
      return;
    }
    forward_ = make_pass(op, Direction::forward, setup);
    if (!setup.spec.training) return;
    backward_.push_back(make_pass(op, Direction::backward_weights, setup));
    if (setup.spec.input_gradient)
      backward_.push_back(make_pass(op, Direction::backward_data, setup));
  }

  Needs needs() const override {
    Index backward_bytes = epilogue_.backward_workspace_bytes();
    for (const ConvPassPtr& pass : backward_)
      backward_bytes = std::max(backward_bytes, pass->workspace_bytes());
    return {.saved_bytes = epilogue_.saved_bytes() + copy_bytes_,
            .forward_workspace_bytes = forward_->workspace_bytes(),
            .backward_workspace_bytes = backward_bytes,
            .backward_reads_inputs = copy_bytes_ == 0 ? kFirstInput : kNoInput};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    epilogue_.prepare(io);
    forward_->run(io);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    if (runs_epilogue_backward_) epilogue_.backward(io);
    for (const ConvPassPtr& pass : backward_) pass->run(io);
  }

 private:
  Epilogue epilogue_;
  Index copy_bytes_;
  bool runs_epilogue_backward_;
  ConvPassPtr forward_;
  std::vector<ConvPassPtr> backward_;
};

}  // namespace

Index PartialSums::chunks_for(const CpuOptions& options, Index other_items, Index most) {
  const Index threads = planned_threads(options);
  const Index even = threads / std::gcd(threads, other_items);
  const Index chunks = std::min(even, 2 * ceil_div(threads, other_items));
  return chunks <= most ? chunks
                        : static_cast<Index>(
                              std::bit_floor(static_cast<std::size_t>(std::max<Index>(most, 1))));
}

void PartialSums::add_up(const Simd& simd, float* total, std::byte* workspace) const {
  if (chunks_ == 1) return;
  parallel_pieces(length_, [&](Range range) {
    for (Index chunk = 1; chunk < chunks_; ++chunk) {
      simd.add(total + range.begin, of(chunk, total, workspace) + range.begin, range.size(),
               total + range.begin);
    }
  });
}

bool has_form(const Conv& op, const Setup& setup) {
  const KernelSpec& spec = setup.spec;
  const Form& form = spec.form;
  if (is_dense(op, setup) || (form.input_activation && !is_pointwise(op, setup))) return false;
  if (form.reads_plain_input && !is_first_layer(op, setup)) return false;
  if (!form.input_norm && !form.output_norm) return true;
  if (op.bias || op.relu) return false;
  if (op.is_depthwise(spec.inputs[0])) return !form.output_norm || !form.output_norm->add;
  return !form.input_norm && !spec.training;
}

std::unique_ptr<Kernel> make_kernel(const Conv& op, const Setup& setup) {
  if (is_dense(op, setup)) return make_kernel(Dense{op.filters, op.relu, op.bias}, setup);
  if (op.is_depthwise(setup.spec.inputs[0])) return make_depthwise(op, setup);
  return std::make_unique<ConvKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const TokenDense& op, const Setup& setup) {
  return make_kernel(op.as_conv(), setup);
}

}  // namespace trainerd::inline kernels::cpu
