// A ConvProblem is one direction of one convolution as cuDNN gets it, with what is fused into it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernels/cuda/layout.h"
#include "kernels/form.h"

namespace trainerd::inline kernels::cuda {

enum class Direction { forward, input_gradient, weight_gradient };

// These are the tensors that a problem can have in memory. Gradients stand in for the first three.
enum class ConvTensor {
  input,
  weights,
  output,
  bias,
  sums,
  square_sums,
  // A batch norm of the input is input * scale + shift here.
  scale,
  shift,
  // The input gradient takes that batch norm's own input and constants instead.
  norm_input,
  mean,
  inverse_stddev,
  norm_weight,
  norm_bias,
  norm_weight_gradient,
  norm_bias_gradient,
  // cuDNN insists on writing these three, which nothing reads.
  gradient_factor,
  input_factor,
  gradient_offset,
};
constexpr int kConvTensors = static_cast<int>(ConvTensor::gradient_offset) + 1;

struct ConvOperands {
  std::array<const void*, kConvTensors> addresses{};
  void* workspace = nullptr;

  const void*& operator[](ConvTensor role) { return addresses[static_cast<int>(role)]; }
  const void* operator[](ConvTensor role) const { return addresses[static_cast<int>(role)]; }
};

struct ConvFusion {
  bool bias = false;
  bool relu = false;
  bool moments = false;
  // The input passes through a batch norm and a ReLU. The input gradient goes back through that
  // ReLU, and gives the gradients of the norm's parameters.
  bool input_norm = false;

  bool operator==(const ConvFusion&) const = default;
};

struct ConvProblem {
  struct Tensor {
    Shape shape;
    Precision precision;
  };

  Direction direction = Direction::forward;
  Precision precision = Precision::fp32;
  bool deterministic = false;
  Shape input;  // Both shapes have padded channels.
  Shape output;
  Window window;     // Its padding is symmetric.
  Index groups = 1;  // These are cuDNN's groups. See Filters::merged_groups.
  ConvFusion fusion{};

  // The problem's input is a copy of `input` if the form folds it, or if cuDNN may not take the
  // layer's padding.
  static ConvProblem of(const Conv& op, Shape input, const Form& form, Direction direction,
                        Precision precision, bool deterministic);

  bool is_plain() const { return fusion == ConvFusion(); }
  ConvTensor result() const;
  std::vector<ConvTensor> tensors() const;
  Tensor tensor(ConvTensor role) const;
  // The size follows from the shapes, so a plan can reserve it before any engine is chosen.
  Index workspace_bytes() const;
  std::string name() const;
};

}  // namespace trainerd::inline kernels::cuda
