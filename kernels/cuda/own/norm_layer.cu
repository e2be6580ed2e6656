// These kernels compute a batch norm's statistics, and from them the norms that it saves.

#include "kernels/cuda/own/norms.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

struct NormWriter {
  using HoldsViews = void;

  float epsilon;
  In<float> weight, bias;
  Out<float> norms;
  Out<__half> scale_and_shift;

  static NormWriter of(const NormLayer& layer, const Operands& io) {
    const Index padded = layer.tensor.channels();
    return {layer.op.epsilon,
            {layer.weight(io), layer.tensor.shape.c},
            {layer.bias(io), layer.tensor.shape.c},
            {layer.saved(io, NormPart::mean), kNormParts * padded},
            {layer.serves_cudnn ? layer.saved(io, NormPart::half_scale_and_shift) : nullptr,
             2 * padded}};
  }

  __device__ unsigned padded_channels() const { return norms.size / kNormParts; }
  __device__ bool is_real(unsigned channel) const { return channel < weight.size; }
  __device__ void write(unsigned channel, float mean, float variance) const {
    const float inverse_stddev = is_real(channel) ? 1 / sqrtf(variance + epsilon) : 0;
    const float gain = is_real(channel) ? weight[channel] * inverse_stddev : 0;
    const float offset = is_real(channel) ? bias[channel] : 0;
    norms[norm_index(norms.size, NormPart::mean, channel)] = mean;
    norms[norm_index(norms.size, NormPart::gain, channel)] = gain;
    norms[norm_index(norms.size, NormPart::offset, channel)] = offset;
    norms[norm_index(norms.size, NormPart::inverse_stddev, channel)] = inverse_stddev;
    if (!scale_and_shift) return;
    scale_and_shift[channel] = static_cast<__half>(gain);
    scale_and_shift[padded_channels() + channel] = static_cast<__half>(fmaf(-mean, gain, offset));
  }
};

// This Finish takes the sums of the distances from a pivot, and of their squares.
template <class T>
struct BatchStatistics {
  using HoldsViews = void;

  NormWriter writer;
  In<T> pivots;  // If it is empty, they are zero.
  float rows, share;
  Out<float> slice_mean, slice_variance;

  __device__ void operator()(unsigned channel, const float (&totals)[2]) const {
    const float distance = totals[0] / rows;
    const float mean = (pivots ? static_cast<float>(pivots[channel]) : 0) + distance;
    const float variance = rectified(fmaf(-distance, distance, totals[1] / rows));
    writer.write(channel, mean, variance);
    if (!writer.is_real(channel)) return;
    slice_mean[channel] = rows > 1 ? share * mean : 0;
    slice_variance[channel] = rows > 1 ? share * variance * (rows / (rows - 1)) : 0;
  }
};

// This sums distances from the first row, because sums of the values themselves would cancel.
template <class T>
__global__ void sum_moments(Columns columns, ColumnSums<2, BatchStatistics<T>> result,
                            In<Pack<T>> input) {
  Lanes sums[2]{};
  const Lanes pivot = columns.has_own() ? load(input[Columns::own()]) : Lanes{};
  const auto fetch = [&](unsigned i) { return input[i]; };
  columns.for_each_own(fetch, [&](unsigned /*i*/, const Pack<T>& pack) {
    const Lanes x = load(pack);
    FOR_EACH_LANE {
      const float distance = x[lane] - pivot[lane];
      sums[0][lane] += distance;
      sums[1][lane] = fmaf(distance, distance, sums[1][lane]);
    }
  });
  result.write(columns, sums);
}

// cuDNN's moments have no pivot. A half type rounds its values by more than that loses.
__global__ void norms_from_moments(In<float> moments, BatchStatistics<float> finish) {
  const unsigned channel = thread_index();
  const unsigned channels = finish.writer.padded_channels();
  if (channel < channels) finish(channel, {moments[channel], moments[channels + channel]});
}

__global__ void norms_from_statistics(In<float> mean, In<float> variance, NormWriter writer) {
  const unsigned channel = thread_index();
  if (channel >= writer.padded_channels()) return;
  const bool is_real = writer.is_real(channel);
  writer.write(channel, is_real ? mean[channel] : 0, is_real ? variance[channel] : 1);
}

template <class T>
BatchStatistics<T> batch_statistics(const NormLayer& layer, const Operands& io, float share,
                                    const void* pivots) {
  const Index channels = layer.tensor.shape.c;
  return {NormWriter::of(layer, io),
          {pivots, layer.tensor.channels()},
          static_cast<float>(layer.tensor.rows()),
          share,
          {io.sums[layer.first_parameter + BatchNorm::kMean], channels},
          {io.sums[layer.first_parameter + BatchNorm::kVariance], channels}};
}

}  // namespace

Index NormLayer::workspace_bytes() const { return Columns(tensor).partial_floats(2) * kFloatBytes; }

void NormLayer::use_batch_statistics(Queue queue, const Operands& io,
                                     const SliceContext& slice) const {
  if (const float* moments = io.moments_of(input)) {
    launch(queue, norms_from_moments, Grid::of(tensor.channels()), {moments, 2 * tensor.channels()},
           batch_statistics<float>(*this, io, slice.share, nullptr));
    return;
  }
  with_type(queue.precision, [&](auto type) {
    using T = decltype(type);
    launch_sums(queue, sum_moments<T>, Columns(tensor), io.workspace,
                batch_statistics<T>(*this, io, slice.share, io.inputs[input]),
                {io.inputs[input], tensor.packs()});
  });
}

void NormLayer::use_running_statistics(Queue queue, const Operands& io) const {
  launch(queue, norms_from_statistics, Grid::of(tensor.channels()),
         {io.parameters[first_parameter + BatchNorm::kMean], tensor.shape.c},
         {io.parameters[first_parameter + BatchNorm::kVariance], tensor.shape.c},
         NormWriter::of(*this, io));
}

}  // namespace trainerd::inline kernels::cuda
