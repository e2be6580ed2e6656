// These kernels convert between the fp32 weights, in PyTorch's layout, and their working copy.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// A layer's threads go through filters, packs and then cells. So neighbours touch neighbouring
// canonical floats, and each moves a whole pack of the copy.
struct WeightIndexer {
  unsigned filters, group_filters, group_channels, merged_groups, cells, fold, columns;
  unsigned copy_cells, row_packs, packs;

  explicit WeightIndexer(const Filters& all)
      : filters(all.count),
        group_filters(all.count / all.groups),
        group_channels(all.channels / all.groups),
        merged_groups(all.merged_groups()),
        cells(all.cells),
        fold(all.fold),
        columns(all.columns),
        copy_cells(all.working_copy().shape.h),
        row_packs(all.working_copy().row_packs()),
        packs(all.working_copy().packs()) {}

  __device__ unsigned cell(unsigned thread) const { return thread % copy_cells; }
  __device__ unsigned pack(unsigned thread) const { return thread / copy_cells % row_packs; }
  __device__ unsigned filter(unsigned thread) const { return thread / copy_cells / row_packs; }
  __device__ unsigned in_copy(unsigned thread) const {
    return (filter(thread) * copy_cells + cell(thread)) * row_packs + pack(thread);
  }

  // This calls visit(lane, canonical index) for each lane that is not padding or another group's.
  template <class Visit>
  __device__ void for_each_weight(unsigned thread, const Visit& visit) const {
    if (filter(thread) >= filters) return;
    const Index first_weight = Index{filter(thread)} * group_channels * cells;
    if (fold > 1) {
      const unsigned copy_columns = (columns + fold - 1) / fold;
      FOR_EACH_LANE {
        const unsigned folded = pack(thread) * kLanes + lane;
        const unsigned pixel = folded / group_channels;
        const unsigned column = cell(thread) % copy_columns * fold + pixel % fold;
        const unsigned at = (cell(thread) / copy_columns * fold + pixel / fold) * columns + column;
        if (pixel >= fold * fold || column >= columns || at >= cells) continue;
        visit(lane, first_weight + folded % group_channels * cells + at);
      }
      return;
    }
    const unsigned first =
        pack(thread) * kLanes - filter(thread) / group_filters % merged_groups * group_channels;
    FOR_EACH_LANE {
      const unsigned channel = first + lane;  // It wraps around before the group.
      if (channel < group_channels) visit(lane, first_weight + channel * cells + cell(thread));
    }
  }
};

// This is one layer's part of a launch.
struct LayerWeights {
  WeightIndexer indexer;
  Index first_float = 0;
  Index first_pack = 0;
  unsigned first_block = 0;

  __device__ unsigned thread_in(unsigned block) const {
    return (block - first_block) * blockDim.x + threadIdx.x;
  }
};

// A launch has one layer, or a table of layers in the order of their blocks. Its views of the
// weights start at `first`'s.
struct LaunchLayers {
  using HoldsViews = void;

  LayerWeights first;
  In<LayerWeights> table;

  // This calls visit(layer, thread within it), with offsets that count from the first layer's.
  template <class Visit>
  __device__ void with_own(const Visit& visit) const {
    const unsigned block = blockIdx.x + first.first_block;
    LayerWeights layer = first;
    if (table) {
      unsigned low = 0;
      for (auto high = static_cast<unsigned>(table.size); high - low > 1;) {
        const unsigned middle = (low + high) / 2;
        const bool is_later = table[middle].first_block > block;
        low = is_later ? low : middle;
        high = is_later ? middle : high;
      }
      layer = table[low];
    }
    layer.first_float -= first.first_float;
    layer.first_pack -= first.first_pack;
    if (layer.thread_in(block) < layer.indexer.packs) visit(layer, layer.thread_in(block));
  }
};

template <class T>
__global__ void to_working_copy(LaunchLayers layers, In<float> canonical, Out<Pack<T>> copy) {
  layers.with_own([&](const LayerWeights& layer, unsigned thread) {
    Lanes weights{};
    layer.indexer.for_each_weight(
        thread, [&](int lane, Index i) { weights[lane] = canonical[layer.first_float + i]; });
    store(weights, copy[layer.first_pack + layer.indexer.in_copy(thread)]);
  });
}

template <class T>
__global__ void to_canonical(LaunchLayers layers, In<Pack<T>> copy, Out<float> canonical) {
  layers.with_own([&](const LayerWeights& layer, unsigned thread) {
    const Lanes weights = load(copy[layer.first_pack + layer.indexer.in_copy(thread)]);
    layer.indexer.for_each_weight(
        thread, [&](int lane, Index i) { canonical[layer.first_float + i] = weights[lane]; });
  });
}

// A Conversion describes one launch in either direction.
struct Conversion {
  LaunchLayers layers;
  Index floats;
  Index packs;
  Index blocks;

  static Conversion of(const Filters& filters) {
    const Index packs = filters.working_copy().packs();
    return {{{WeightIndexer(filters)}, {}},
            filters.canonical_size(),
            packs,
            ceil_div(packs, kBlockThreads)};
  }

  void make_working_copy(Queue queue, const float* canonical, void* copy) const {
    with_type(queue.precision, [&](auto type) {
      launch(queue, to_working_copy<decltype(type)>, Grid::of(blocks * kBlockThreads), layers,
             {canonical, floats}, {copy, packs});
    });
  }
  void make_canonical(Queue queue, const void* copy, float* canonical) const {
    with_type(queue.precision, [&](auto type) {
      launch(queue, to_canonical<decltype(type)>, Grid::of(blocks * kBlockThreads), layers,
             {copy, packs}, {canonical, floats});
    });
  }
};

// A LayerTable lists some layers in the device's memory, so that one launch can take any run of
// them.
class LayerTable {
 public:
  // `copy_offset` gives the bytes before a layer's working copy, or nothing if it has none.
  template <class CopyOffset>
  LayerTable(const Device& device, const std::vector<WeightPlaces>& layers, Precision precision,
             const CopyOffset& copy_offset)
      : pack_bytes_(kLanes * value_bytes(precision)) {
    unsigned blocks = 0;
    for (const WeightPlaces& layer : layers) {
      rows_before_.push_back(std::ssize(rows_));
      const std::optional<Index> offset = copy_offset(layer);
      if (!offset) continue;
      rows_.push_back(
          {WeightIndexer(Filters{layer.filters}), layer.canonical, *offset / pack_bytes_, blocks});
      floats_.push_back(layer.filters.canonical_size());
      blocks += ceil_div(rows_.back().indexer.packs, kBlockThreads);
    }
    rows_before_.push_back(std::ssize(rows_));
    on_device_ = device.allocate(std::ssize(rows_) * Index{sizeof(LayerWeights)});
    device.copy(rows_, on_device_->as<LayerWeights>());
    device.finish();
  }

  // This calls convert(conversion, its offset in floats, its copy's offset in bytes), if any of
  // `layers` is in the table.
  template <class Convert>
  void launch_for(Range layers, const Convert& convert) const {
    const Range run{rows_before_[layers.begin], rows_before_[layers.end]};
    if (run.size() == 0) return;
    LayerWeights first = rows_[run.begin];
    Index end_float = 0;
    Index end_pack = 0;
    for (Index i = run.begin; i < run.end; ++i) {
      first.first_float = std::min(first.first_float, rows_[i].first_float);
      first.first_pack = std::min(first.first_pack, rows_[i].first_pack);
      end_float = std::max(end_float, rows_[i].first_float + floats_[i]);
      end_pack = std::max(end_pack, rows_[i].first_pack + rows_[i].indexer.packs);
    }
    const LayerWeights& last = rows_[run.end - 1];
    convert(Conversion{{first, {on_device_->as<LayerWeights>().data() + run.begin, run.size()}},
                       end_float - first.first_float,
                       end_pack - first.first_pack,
                       last.first_block - first.first_block +
                           ceil_div(last.indexer.packs, kBlockThreads)},
            first.first_float, first.first_pack * pack_bytes_);
  }

 private:
  Index pack_bytes_;
  std::vector<LayerWeights> rows_;
  std::vector<Index> floats_;
  std::vector<Index> rows_before_;  // It is indexed by layer.
  std::optional<Pages> on_device_;
};

class LayerByLayerConverter final : public WeightConverter {
 public:
  LayerByLayerConverter(Queue queue, std::vector<WeightPlaces> layers, const WeightMemory& memory)
      : queue_(queue), layers_(std::move(layers)), memory_(memory) {}

  void make_working_copies() const override {
    for (const WeightPlaces& layer : layers_) {
      make_working_copy(queue_, {layer.filters}, memory_.state + layer.canonical,
                        memory_.copies + layer.copy);
    }
  }
  void make_gradients_canonical(Range layers) const override {
    for (const WeightPlaces& layer : part(std::span(layers_), layers)) {
      if (!layer.gradient) continue;
      make_canonical(queue_, {layer.filters}, memory_.gradients + *layer.gradient,
                     memory_.sum + layer.canonical);
    }
  }

 private:
  Queue queue_;
  std::vector<WeightPlaces> layers_;
  WeightMemory memory_;
};

class TableConverter final : public WeightConverter {
 public:
  TableConverter(const Device& device, Queue queue, const std::vector<WeightPlaces>& layers,
                 const WeightMemory& memory)
      : queue_(queue),
        memory_(memory),
        all_{0, std::ssize(layers)},
        copies_(device, layers, queue.precision, std::mem_fn(&WeightPlaces::copy)),
        gradients_(device, layers, queue.precision, std::mem_fn(&WeightPlaces::gradient)) {}

  void make_working_copies() const override {
    copies_.launch_for(all_, [&](const Conversion& conversion, Index canonical, Index copy) {
      conversion.make_working_copy(queue_, memory_.state + canonical, memory_.copies + copy);
    });
  }
  void make_gradients_canonical(Range layers) const override {
    gradients_.launch_for(layers, [&](const Conversion& conversion, Index canonical, Index copy) {
      conversion.make_canonical(queue_, memory_.gradients + copy, memory_.sum + canonical);
    });
  }

 private:
  Queue queue_;
  WeightMemory memory_;
  Range all_;
  LayerTable copies_;
  LayerTable gradients_;
};

}  // namespace

void make_working_copy(Queue queue, const Filters& filters, const float* canonical, void* copy) {
  Conversion::of(filters).make_working_copy(queue, canonical, copy);
}

void make_canonical(Queue queue, const Filters& filters, const void* copy, float* canonical) {
  Conversion::of(filters).make_canonical(queue, copy, canonical);
}

std::unique_ptr<WeightConverter> make_weight_converter(const Device& device, Queue queue,
                                                       const std::vector<WeightPlaces>& layers,
                                                       const WeightMemory& memory,
                                                       WeightLaunches launches) {
  if (launches == WeightLaunches::one_for_all_layers)
    return std::make_unique<TableConverter>(device, queue, layers, memory);
  return std::make_unique<LayerByLayerConverter>(queue, layers, memory);
}

}  // namespace trainerd::inline kernels::cuda
