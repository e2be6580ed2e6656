#pragma once

#include <unordered_map>
#include <vector>

#include "kernels/cpu/conv_descriptor.h"

namespace trainerd::cpu {

// One tensor of a oneDNN call. Where oneDNN wants another layout than ours, a copy in that layout
// stands in the workspace.
class ConvOperand {
 public:
  ConvOperand(const dnnl::memory::desc& ours, const dnnl::memory::desc& theirs, Regions& workspace);

  const dnnl::memory& theirs() const { return theirs_; }
  // Says where our tensor is. Returns where oneDNN will look for it.
  float* place(const float* ours, std::byte* workspace);
  void to_theirs(dnnl::stream& stream) { convert(ours_, theirs_, stream); }
  void to_ours(dnnl::stream& stream) { convert(theirs_, ours_, stream); }

 private:
  void convert(dnnl::memory& from, dnnl::memory& to, dnnl::stream& stream);

  dnnl::memory ours_;
  dnnl::memory theirs_;
  Index copy_offset_ = -1;
  dnnl::reorder reorder_;
};

// One direction of a convolution. Normally that is one oneDNN call on all threads. For
// deterministic results it is one single-threaded call for each fixed chunk of the samples.
class ConvPass {
 public:
  ConvPass(const Conv& op, Direction direction, const Setup& setup);

  Index workspace_bytes() const { return workspace_.bytes(); }
  // Of the three tensors, the pass writes the one that its direction computes.
  void run(const float* input, const float* weights, const float* output, const float* bias,
           std::byte* workspace);

 private:
  struct Chunk {
    Index first_sample;
    dnnl::primitive_desc descriptor;
    ConvOperand input;
    ConvOperand output;
    Index scratch_offset;
    Index partial_offset;  // Its own weight gradient. Negative where it uses the shared weights.
    std::unordered_map<int, dnnl::memory> arguments;
    dnnl::stream stream{engine()};
    dnnl::primitive primitive{};  // Compiled at first use, so that planning stays quick.
  };

  void add_chunk(const Conv& op, Range samples);
  void run_chunk(Chunk& chunk, const float* input, float* weights, const float* output,
                 const float* bias, std::byte* workspace) const;
  void add_partials(float* weights, std::byte* workspace) const;

  Direction direction_;
  Setup setup_;
  Regions workspace_;
  std::optional<ConvOperand> weights_;
  std::vector<Chunk> chunks_;
};

}  // namespace trainerd::cpu
