// A depthwise convolution never mixes channels, and nor do the batch norms and activations on its
// two sides. So this kernel takes one block of channels through all of them while it is in the
// cache. The normalized input exists only as a padded plane in a thread's scratch.

#include "kernels/cpu/block_norm.h"
#include "kernels/cpu/channel_sums.h"
#include "kernels/cpu/conv/depthwise_planes.h"
#include "kernels/cpu/conv/method.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr std::size_t kNormParameters = 4;

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Conv& op, const Setup& setup)
      : simd_(setup.simd),
        training_(setup.spec.training),
        input_(setup.input()),
        output_(setup.output()),
        planes_(op.window, setup),
        keeps_blocks_(threads_keep_blocks(input_, setup.options.threads)) {
    const Form& form = setup.spec.form;
    if (op.bias || op.relu) saved_.add(epilogue_.emplace(setup, op.relu).saved_bytes());
    if (form.input_norm)
      input_norm_.emplace(*form.input_norm, form.input_ceiling, input_, training_, 1, saved_);
    if (form.output_norm) {
      const std::size_t first = form.input_norm ? 1 + kNormParameters : 1;
      output_norm_.emplace(*form.output_norm, form.ceiling, output_, training_, first, saved_);
      filtered_offset_ = saved_.add(training_ ? output_.size() * kFloatBytes : 0);
    }
    const Index filter_bytes = planes_.filter_floats() * kFloatBytes;
    workspace_.add(channel_sums_bytes(input_));
    partials_offset_ = workspace_.add(training_ ? input_.planes() * filter_bytes : 0);
    WorkspaceLayout each;
    each.add(planes_.input().size * kFloatBytes);
    gradient_offset_ = each.add(training_ ? planes_.gradient().size * kFloatBytes : 0);
    filters_offset_ = each.add(filter_bytes);
    scratch_ = ThreadScratch(setup.options.threads,
                             keeps_blocks_ ? input_.blocks() : input_.planes(), each, workspace_);
  }

  Needs needs() const override {
    return {.saved_bytes = saved_.bytes(),
            .forward_workspace_bytes = workspace_.bytes(),
            .backward_workspace_bytes = workspace_.bytes(),
            .backward_reads_inputs = kFirstInput,
            .adds_second_gradient = output_norm_.has_value(),
            .recomputes = output_norm_ && training_};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    const auto prepare = [&](const std::optional<BlockNorm>& norm) {
      return [&](Index block) {
        if (norm) norm->prepare_forward(io, slice, block, sums_of(io, block));
      };
    };
    run_stages(
        io, [&](const Work& work) { measure_input(io, work); }, prepare(input_norm_),
        [&](const Work& work) { filter(io, work); }, prepare(output_norm_),
        [&](const Work& work) { normalize_output(io, work); });
  }

  void recompute(const Operands& io, const SliceContext& /*slice*/) override {
    const Index blocks = output_.blocks();
    parallel_for(output_.planes(), [&](Index i) {
      normalize_output(io, {i % blocks, {i / blocks, i / blocks + 1}, nullptr});
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    if (epilogue_) epilogue_->backward(io);
    run_stages(
        io, [&](const Work& work) { sum_output_gradient(io, work); },
        [&](Index block) {
          if (output_norm_) output_norm_->prepare_backward(io, block, sums_of(io, block));
        },
        [&](const Work& work) { differentiate(io, work); },
        [&](Index block) {
          add_up_filters(io, block);
          if (input_norm_) input_norm_->prepare_backward(io, block, sums_of(io, block));
        },
        [&](const Work& work) { finish_input_gradient(io, work); });
  }

 private:
  // A thread works on some samples of one block at a time.
  struct Work {
    Index block;
    Range samples;
    std::byte* scratch;
  };

  // Each of the three stages covers a block's planes, and the steps between them need all of those.
  // Every plane leaves its own sums, so the schedule does not change the arithmetic.
  void run_stages(const Operands& io, const auto& first, const auto& after_first,
                  const auto& second, const auto& after_second, const auto& third) const {
    if (keeps_blocks_) {
      scratch_.for_each_item(io.workspace, [&](Index block, std::byte* own) {
        const Work work{block, {0, input_.shape.n}, own};
        first(work);
        after_first(block);
        second(work);
        after_second(block);
        third(work);
      });
      return;
    }
    const Index blocks = input_.blocks();
    const auto on_each_plane = [&](const auto& stage) {
      scratch_.for_each_item(io.workspace, [&](Index i, std::byte* own) {
        stage(Work{i % blocks, {i / blocks, i / blocks + 1}, own});
      });
    };
    on_each_plane(first);
    parallel_for(blocks, after_first);
    on_each_plane(second);
    parallel_for(blocks, after_second);
    on_each_plane(third);
  }

  void measure_input(const Operands& io, const Work& work) const {
    if (!input_norm_ || !training_) return;
    for (Index n = work.samples.begin; n < work.samples.end; ++n) {
      simd_.moments(io.inputs[0] + input_.plane_at(n, work.block), input_.shape.pixels(),
                    sums_of(io, work.block)[n]);
    }
  }

  // The middle stage goes backwards, so that each stage starts with the planes that are still
  // cached.
  void filter(const Operands& io, const Work& work) const {
    float* padded = floats_at(work.scratch);
    float* filters = floats_at(work.scratch, filters_offset_);
    planes_.input().clear_margins(simd_.lanes, padded);
    planes_.load_filters(io.weight(), input_.channels_of(work.block), filters);
    const Index pixels = output_.shape.pixels();
    for (Index n = work.samples.end - 1; n >= work.samples.begin; --n) {
      float* result = filtered(io) + output_.plane_at(n, work.block);
      pad_input(io, n, work.block, padded, nullptr);
      planes_.forward(padded, filters, result);
      if (epilogue_) epilogue_->apply(io, n, work.block, {0, pixels});
      if (output_norm_ && training_) simd_.moments(result, pixels, sums_of(io, work.block)[n]);
    }
  }

  void normalize_output(const Operands& io, const Work& work) const {
    if (!output_norm_) return;
    for (Index n = work.samples.begin; n < work.samples.end; ++n) {
      const Index plane = output_.plane_at(n, work.block);
      simd_.normalize(output_norm_->at(io, work.block), output_norm_->activation(),
                      filtered(io) + plane, output_.shape.pixels(), io.output + plane);
    }
  }

  void sum_output_gradient(const Operands& io, const Work& work) const {
    if (!output_norm_) return;
    const float* second = io.second_output_gradient;
    for (Index n = work.samples.begin; n < work.samples.end; ++n) {
      const Index plane = output_.plane_at(n, work.block);
      simd_.activated_backward_sums(
          output_norm_->at(io, work.block), output_norm_->activation(), filtered(io) + plane,
          second != nullptr ? second + plane : nullptr, output_.shape.pixels(),
          io.output_gradient + plane, sums_of(io, work.block)[n]);
    }
  }

  void differentiate(const Operands& io, const Work& work) const {
    const PaddedPlane& input = planes_.input();
    float* padded = floats_at(work.scratch);
    float* gradient = floats_at(work.scratch, gradient_offset_);
    float* filters = floats_at(work.scratch, filters_offset_);
    input.clear_margins(simd_.lanes, padded);
    planes_.gradient().clear_margins(simd_.lanes, gradient);
    planes_.load_backward_filters(io.weight(), input_.channels_of(work.block), filters);
    for (Index n = work.samples.end - 1; n >= work.samples.begin; --n) {
      const Index plane = input_.plane_at(n, work.block);
      // The input's gradient holds the activation's slopes until it is written.
      float* result = io.input_gradients[0] != nullptr ? io.input_gradients[0] + plane : nullptr;
      pad_gradient(io, n, work.block, gradient);
      pad_input(io, n, work.block, padded, result);
      planes_.weight_gradient(padded, gradient, partial_filters(io, n, work.block));
      if (input_norm_) {
        planes_.input_gradient(gradient, filters, *simd_.fp32, input.rows.step,
                               padded + input.interior);
        simd_.sloped_backward_sums(input_norm_->at(io, work.block), io.inputs[0] + plane,
                                   padded + input.interior, input.rows, result,
                                   sums_of(io, work.block)[n]);
      } else if (result != nullptr) {
        planes_.input_gradient(gradient, filters, simd_, input_.shape.w * simd_.pitch, result);
      }
    }
  }

  void finish_input_gradient(const Operands& io, const Work& work) const {
    if (!input_norm_) return;
    for (Index n = work.samples.begin; n < work.samples.end; ++n) {
      const Index plane = input_.plane_at(n, work.block);
      float* gradient = io.input_gradients[0] + plane;
      simd_.normalize_backward(input_norm_->at(io, work.block), io.inputs[0] + plane, gradient,
                               input_.shape.pixels(), gradient);
    }
  }

  void pad_input(const Operands& io, Index n, Index block, float* padded, float* slopes) const {
    const PaddedPlane& input = planes_.input();
    const float* plane = io.inputs[0] + input_.plane_at(n, block);
    if (!input_norm_) return input.fill(simd_, plane, padded);
    simd_.normalize_into_rows(input_norm_->at(io, block), input_norm_->activation(), plane,
                              input.rows, padded + input.interior, slopes);
  }

  void pad_gradient(const Operands& io, Index n, Index block, float* padded) const {
    const PaddedPlane& gradient = planes_.gradient();
    const Index plane = output_.plane_at(n, block);
    if (!output_norm_) return gradient.fill(simd_, io.output_gradient + plane, padded);
    simd_.normalize_backward_into_rows(output_norm_->at(io, block), filtered(io) + plane,
                                       io.output_gradient + plane, gradient.rows,
                                       padded + gradient.interior);
  }

  void add_up_filters(const Operands& io, Index block) const {
    float* total = partial_filters(io, 0, block);
    for (Index n = 1; n < input_.shape.n; ++n)
      simd_.add(total, partial_filters(io, n, block), planes_.filter_floats(), total);
    planes_.store_filters(total, input_.channels_of(block), io.weight_gradient());
  }

  // This is the convolution's own result. The backward pass of an output norm needs it.
  float* filtered(const Operands& io) const {
    return output_norm_ && training_ ? floats_at(io.saved, filtered_offset_) : io.output;
  }
  std::span<PlaneSums> sums_of(const Operands& io, Index block) const {
    const auto samples = static_cast<std::size_t>(input_.shape.n);
    return {reinterpret_cast<PlaneSums*>(io.workspace) + block * samples, samples};
  }
  float* partial_filters(const Operands& io, Index n, Index block) const {
    return floats_at(io.workspace, partials_offset_) +
           (block * input_.shape.n + n) * planes_.filter_floats();
  }

  const Simd& simd_;
  bool training_;
  Blocked input_;
  Blocked output_;
  DepthwisePlanes planes_;
  bool keeps_blocks_;
  std::optional<Epilogue> epilogue_;  // A layer that has one has no norms.
  std::optional<BlockNorm> input_norm_;
  std::optional<BlockNorm> output_norm_;
  WorkspaceLayout saved_;
  Index filtered_offset_ = 0;
  WorkspaceLayout workspace_;  // The planes' sums come first.
  Index partials_offset_ = 0;
  ThreadScratch scratch_;  // The padded input comes first.
  Index gradient_offset_ = 0;
  Index filters_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_depthwise(const Conv& op, const Setup& setup) {
  return std::make_unique<DepthwiseKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
