// These kernels only copy: concat, parameters as values, reshape, transpose and slice.

#include <algorithm>
#include <utility>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

template <class Value>
class ConcatKernel final : public Kernel {
 public:
  explicit ConcatKernel(Setup setup) : setup_(std::move(setup)) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_part([&](Index n, std::size_t which, Index first_channel) {
      const Blocked part = setup_.input(which);
      copy({part, n, 0}, io.inputs[which], {setup_.output(), n, first_channel}, io.output,
           part.shape.c);
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_part([&](Index n, std::size_t which, Index first_channel) {
      const Blocked part = setup_.input(which);
      copy({setup_.output(), n, first_channel}, io.output_gradient, {part, n, 0},
           io.input_gradients[which], part.shape.c);
    });
  }

 private:
  struct Place {
    Blocked tensor;
    Index n;
    Index first_channel;

    Index channel(Index c) const { return tensor.channel_at(n, first_channel + c); }
    bool starts_block() const { return first_channel % tensor.lanes == 0; }
  };

  template <class Visit>
  void for_each_part(const Visit& visit) const {
    parallel_for(setup_.spec.output.n, [&](Index n) {
      Index first_channel = 0;
      for (std::size_t which = 0; which < setup_.spec.inputs.size(); ++which) {
        visit(n, which, first_channel);
        first_channel += setup_.spec.inputs[which].c;
      }
    });
  }

  static void copy(Place from, const float* from_tensor, Place to, float* to_tensor,
                   Index channels) {
    const Value* source = values_at<Value>(from_tensor);
    Value* target = values_at<Value>(to_tensor);
    const Index lanes = to.tensor.lanes;
    const Index pixels = to.tensor.shape.pixels();
    const Index whole = from.starts_block() && to.starts_block() ? channels / lanes * lanes : 0;
    std::copy_n(source + from.channel(0), whole * pixels, target + to.channel(0));
    // The input that supplies a tensor's last channel zeroes the lanes after it.
    const bool last = to.first_channel + channels == to.tensor.shape.c;
    const Index end = last ? to.tensor.padded_channels() - to.first_channel : channels;
    for (Index c = whole; c < end; ++c) {
      for (Index i = 0; i < pixels * lanes; i += lanes) {
        target[to.channel(c) + i] = c < channels ? source[from.channel(c) + i] : 0;
      }
    }
  }

  Setup setup_;
};

// Each plane of the output is the inputs' planes, one after another.
class ConcatRowsKernel final : public Kernel {
 public:
  explicit ConcatRowsKernel(Setup setup) : setup_(std::move(setup)) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_part([&](std::size_t which, Index input, Index output, Index count) {
      std::copy_n(io.inputs[which] + input, count, io.output + output);
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_part([&](std::size_t which, Index input, Index output, Index count) {
      std::copy_n(io.output_gradient + output, count, io.input_gradients[which] + input);
    });
  }

 private:
  template <class Visit>
  void for_each_part(const Visit& visit) const {
    parallel_for(setup_.output().planes(), [&](Index plane) {
      Index output = plane * setup_.output().plane_size();
      for (std::size_t which = 0; which < setup_.spec.inputs.size(); ++which) {
        const Index count = setup_.input(which).plane_size();
        visit(which, plane * count, output, count);
        output += count;
      }
    });
  }

  Setup setup_;
};

template <class Value>
class LearnedKernel final : public Kernel {
 public:
  LearnedKernel(const Learned& op, const Setup& setup)
      : op_(op), tensor_(setup.output().in_values()) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(tensor_.blocks(), [&](Index block) {
      Value* first = values_at<Value>(io.output) + tensor_.plane_at(0, block);
      std::fill_n(first, tensor_.plane_size(), Value());
      for_each_element(block, [&](Index canonical, Index own) {
        store_value(io.weight()[canonical], first[own]);
      });
      for (Index n = 1; n < tensor_.shape.n; ++n)
        std::copy_n(first, tensor_.plane_size(),
                    values_at<Value>(io.output) + tensor_.plane_at(n, block));
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(tensor_.blocks(), [&](Index block) {
      for (Index n = 0; n < tensor_.shape.n; ++n) {
        const Value* given = values_at<Value>(io.output_gradient) + tensor_.plane_at(n, block);
        for_each_element(block, [&](Index canonical, Index own) {
          float& total = io.weight_gradient()[canonical];
          total = (n == 0 ? 0 : total) + widened(given[own]);
        });
      }
    });
  }

 private:
  // This calls visit(offset in the parameter, offset in a plane).
  template <class Visit>
  void for_each_element(Index block, const Visit& visit) const {
    const Range channels = tensor_.channels_of(block);
    for (Index pixel = 0; pixel < tensor_.shape.pixels(); ++pixel) {
      for (Index lane = 0; lane < channels.size(); ++lane)
        visit(op_.offset_of(channels.begin + lane, pixel), pixel * tensor_.lanes + lane);
    }
  }

  Learned op_;
  Blocked tensor_;
};

// The view becomes a list of the runs that are contiguous in both layouts. Where channels keep
// their lanes, as when an image becomes tokens, the runs are long.
template <class Value>
class ViewKernel final : public Kernel {
 public:
  ViewKernel(const StridedView& view, const Setup& setup)
      : view_(view), input_(setup.input().in_values()), output_(setup.output().in_values()) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    // The runs are found at the first use, so that planning stays quick.
    if (runs_.empty()) find_runs();
    copy(input_, io.inputs[0], &Run::input, output_, io.output, &Run::output);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    copy(output_, io.output_gradient, &Run::output, input_, io.input_gradients[0], &Run::input);
  }

 private:
  struct Run {
    Index input;
    Index output;
    Index count;
  };

  void find_runs() {
    const Index pixels = output_.shape.pixels();
    for (Index output = 0; output < output_.plane_at(1, 0); ++output) {
      const Index channel = output / output_.plane_size() * output_.lanes + output % output_.lanes;
      if (channel >= output_.shape.c) continue;
      const Index source = view_.source_of(channel * pixels + output / output_.lanes % pixels);
      const Index input = input_.channel_at(0, source / input_.shape.pixels()) +
                          source % input_.shape.pixels() * input_.lanes;
      const bool continues = !runs_.empty() && runs_.back().input + runs_.back().count == input &&
                             runs_.back().output + runs_.back().count == output;
      if (!continues) runs_.push_back({input, output, 0});
      ++runs_.back().count;
    }
  }

  void copy(const Blocked& from, const float* source, Index Run::*from_start, const Blocked& to,
            float* target, Index Run::*to_start) const {
    const bool leaves_gaps = output_.shape.sample_size() < to.plane_at(1, 0);
    parallel_for(to.shape.n, [&](Index n) {
      const Value* sample = values_at<Value>(source) + from.plane_at(n, 0);
      Value* result = values_at<Value>(target) + to.plane_at(n, 0);
      if (leaves_gaps) std::fill_n(result, to.plane_at(1, 0), Value());
      for (const Run& run : runs_)
        std::copy_n(sample + run.*from_start, run.count, result + run.*to_start);
    });
  }

  StridedView view_;
  Blocked input_;
  Blocked output_;
  std::vector<Run> runs_;
};

// This makes TypedKernel<float> or TypedKernel<Bf16>, whichever matches the tensors.
template <template <class> class TypedKernel>
std::unique_ptr<Kernel> make_for_stored_type(const Setup& setup, const auto&... arguments) {
  return with_stored_type(setup.output(),
                          [&]<class Value>(Value /*zero*/) -> std::unique_ptr<Kernel> {
                            return std::make_unique<TypedKernel<Value>>(arguments..., setup);
                          });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Concat& op, const Setup& setup) {
  if (op.axis == SampleAxis::rows) return std::make_unique<ConcatRowsKernel>(setup);
  return make_for_stored_type<ConcatKernel>(setup);
}
std::unique_ptr<Kernel> make_kernel(const Learned& op, const Setup& setup) {
  return make_for_stored_type<LearnedKernel>(setup, op);
}
std::unique_ptr<Kernel> make_kernel(const StridedView& view, const Setup& setup) {
  return make_for_stored_type<ViewKernel>(setup, view);
}

}  // namespace trainerd::inline kernels::cpu
