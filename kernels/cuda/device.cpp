#include "kernels/cuda/device.h"

#include "base/error.h"
#include "base/overloaded.h"
#include "kernels/cuda/library_kernels.h"
#include "kernels/cuda/offers.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/verify.h"
#include "kernels/cuda/with_type.h"

namespace trainerd::inline kernels::cuda {
namespace {

class Graph final : public CudaGraph {
 public:
  Graph(cudaStream_t stream, const std::function<void()>& work) : stream_(stream) {
    // Other threads, such as MPI's, must stay free to call CUDA.
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
    cudaGraph_t raw = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream, &raw) == cudaSuccess) cudaGraphDestroy(raw);
      throw;
    }
    check(cudaStreamEndCapture(stream, &raw), "capture a CUDA graph (try --nocuda_graphs)");
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(raw);
    cudaGraphExec_t executable = nullptr;
    // Without this flag, the all-reduces would lose their stream's priority.
    check(cudaGraphInstantiate(&executable, raw, cudaGraphInstantiateFlagUseNodePriority),
          "prepare a graph");
    executable_.reset(executable);
  }

  void replay() const override {
    check(cudaGraphLaunch(executable_.get(), stream_), "launch a graph");
  }

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

// This calls visit(NCHW index, the GPU's index) for every element.
template <class Visit>
void for_each_element(Shape shape, const Visit& visit) {
  for (Index i = 0; i < shape.size(); ++i) {
    const Index row = i / shape.sample_size() * shape.pixels() + i % shape.pixels();
    visit(i, row * Nhwc{shape}.channels() + i / shape.pixels() % shape.c);
  }
}

Stream first_stream_on(int ordinal) {
  if (const cudaError_t status = cudaSetDevice(ordinal); status != cudaSuccess) {
    throw Failure(
        "cannot open the GPU: {}. See nvidia-smi for who is using it, or use --device=cpu",
        cudaGetErrorString(status));
  }
  return make_stream();
}

class Gpu final : public CudaDevice {
 public:
  explicit Gpu(const DeviceOptions& options)
      : options_(options),
        stream_(first_stream_on(options.ordinal)),
        queue_{stream_.get(), options.precision},
        tuner_(*this) {}

  cudaStream_t stream() const override { return stream_.get(); }

  const DeviceOptions& options() const override { return options_; }

  std::string description() const override {
    return fmt::format("{} in {}", options_.name, name_of(options_.precision));
  }
  std::string fingerprint() const override {
    return description() + (options_.tries_candidates ? "" : " without candidates");
  }

  std::optional<std::string> why_unsupported(const Op& op) const override {
    return why_pool_is_too_large(op);
  }

  Index tensor_bytes(Shape shape) const override { return Nhwc{shape}.bytes(options_.precision); }

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override {
    Queue queue = queue_;
    if (spec.form.totals_in_last_block) queue.tickets = tickets_.as<unsigned>();
    const Overloaded make{
        [&](const Conv& op) {
          if (op.is_depthwise(spec.inputs[0])) return make_depthwise(op, spec, queue);
          return make_kernel(op, spec, queue, tuner_, options_.deterministic);
        },
        [&](const Dense& op) { return make_kernel(op, spec, queue, blas_.get()); },
        [&](const TokenDense& op) { return make_kernel(op, spec, queue, blas_.get()); },
        [&](const auto& op) { return make_kernel(op, spec, queue); }};
    return std::visit(make, spec.op);
  }

  bool offers(const KernelSpec& spec) const override { return cuda::offers(spec, options_); }

  std::unique_ptr<WeightConverter> make_weight_converter(const std::vector<WeightPlaces>& layers,
                                                         const WeightMemory& memory,
                                                         WeightLaunches launches) const override {
    return cuda::make_weight_converter(*this, queue_, layers, memory, launches);
  }

  Index free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report its free memory");
    return static_cast<Index>(free);
  }

  Pages allocate(Index bytes) const override {
    void* data = nullptr;
    if (bytes > 0) check(cudaMalloc(&data, bytes), "allocate memory");
    Pages pages(data, bytes, [](void* block, std::size_t) noexcept { cudaFree(block); });
    clear(pages.as<std::byte>());
    return pages;
  }

  Pages allocate_pinned(Index bytes) const override {
    void* data = nullptr;
    if (bytes > 0) check(cudaHostAlloc(&data, bytes, cudaHostAllocDefault), "pin host memory");
    return {data, bytes, [](void* block, std::size_t) noexcept { cudaFreeHost(block); }};
  }

  void clear(std::span<std::byte> bytes) const override {
    if (bytes.empty()) return;
    check(cudaMemsetAsync(bytes.data(), 0, bytes.size(), stream()), "clear memory");
  }

  void upload(std::span<const std::byte> pinned, std::span<std::byte> to) const override {
    check(cudaMemcpyAsync(to.data(), pinned.data(), pinned.size(), cudaMemcpyHostToDevice,
                          upload_stream_.get()),
          "upload samples");
    check(cudaEventRecord(uploaded_.get(), upload_stream_.get()), "upload samples");
  }
  void await_uploads() const override {
    check(cudaStreamWaitEvent(stream(), uploaded_.get()), "wait for samples");
  }

  void finish() const override { check(cudaStreamSynchronize(stream()), "do its work"); }
  bool is_idle() const override {
    const cudaError_t status = cudaStreamQuery(stream());
    if (status != cudaErrorNotReady) check(status, "do its work");
    return status == cudaSuccess;
  }

  std::unique_ptr<CudaGraph> capture(const std::function<void()>& work) const override {
    return std::make_unique<Graph>(stream(), work);
  }

  void fill_with_noise(Shape shape, ElementType type, NoiseRange range, Index stream,
                       float* tensor) const override {
    cuda::fill_with_noise(queue_for(type), {shape}, range, stream, tensor);
  }
  Difference compare(std::span<const float> got, std::span<const float> expected,
                     ElementType type) const override {
    const Queue queue = queue_for(type);
    return cuda::compare(*this, queue, packs_in(queue, got), got.data(), expected.data());
  }
  std::vector<float> time_laps(const std::function<void(const Lap&)>& work) const override {
    std::vector<Event> events;
    const Lap lap = [&] {
      check(cudaEventRecord(events.emplace_back(make_event(cudaEventDefault)).get(), stream()),
            "time its work");
    };
    lap();
    work(lap);
    finish();
    std::vector<float> milliseconds(events.size() - 1);
    for (std::size_t i = 0; i < milliseconds.size(); ++i) {
      check(cudaEventElapsedTime(&milliseconds[i], events[i].get(), events[i + 1].get()),
            "time its work");
    }
    return milliseconds;
  }

  void import_tensor(Shape shape, const float* plain, float* tensor) const override {
    with_type(options_.precision, [&]<class T>(T /*type*/) {
      std::vector<T> values(Nhwc{shape}.padded().size(), T(0.0F));
      for_each_element(shape, [&](Index from, Index to) { values[to] = T(plain[from]); });
      copy_bytes(values.data(), tensor, tensor_bytes(shape));
      finish();
    });
  }
  void export_tensor(Shape shape, const float* tensor, float* plain) const override {
    with_type(options_.precision, [&]<class T>(T /*type*/) {
      std::vector<T> values(Nhwc{shape}.padded().size());
      copy_bytes(tensor, values.data(), tensor_bytes(shape));
      finish();
      for_each_element(shape, [&](Index to, Index from) { plain[to] = values[from]; });
    });
  }
  void import_images(const ImageImport& import, const std::uint8_t* pixels,
                     float* tensor) const override {
    cuda::import_images(queue_, import, pixels, tensor);
  }
  std::unique_ptr<JpegDecoder> make_jpeg_decoder(Shape target) const override {
    return cuda::make_jpeg_decoder(*this, target);
  }

  Index factor_row_bytes(Shape sample) const override { return tensor_bytes(sample); }
  void multiply_factors(const Factors& factors, float* gradient) const override {
    cuda::multiply_factors(queue_, factors, gradient);
  }

  void add_tensor(std::span<const float> tensor, std::span<float> total) const override {
    add(queue_, tensor, total);
  }
  void accumulate(std::span<const float> values, std::span<float> totals) const override {
    add(queue_for(ElementType::fp32), values, totals);
  }
  void add_as_fixed_point(std::span<const float> values, float limit,
                          std::span<std::int64_t> totals, ErrorFlag* out_of_range) const override {
    cuda::add_as_fixed_point(queue_, values, limit, totals, out_of_range);
  }
  void take_from_fixed_point(std::span<std::int64_t> totals,
                             std::span<float> values) const override {
    cuda::take_from_fixed_point(queue_, totals, values);
  }
  void blend(std::span<const Blend> pieces, std::span<const float> source,
             std::span<float> target) const override {
    cuda::blend(queue_, pieces, source, target);
  }
  void sum_piece_squares(std::span<const Blend> pieces, std::span<const float> values,
                         std::span<double> sums) const override {
    cuda::sum_piece_squares(queue_, pieces, values, sums);
  }
  void run_low_rank(LowRankPass pass, std::span<const LowRankPiece> pieces,
                    const LowRankMemory& memory) const override {
    cuda::run_low_rank(queue_, pass, pieces, memory);
  }
  void find_non_finite(std::span<const float> values, ErrorFlag* found) const override {
    cuda::find_non_finite(queue_, values, found);
  }
  void commit(const Commit* commit, const StateView& state,
              std::span<const float> sum) const override {
    cuda::commit(queue_, commit, state, sum);
  }
  void sum_squares(const StateView& state, std::span<double> sums) const override {
    cuda::sum_squares(queue_, state, sums);
  }

 private:
  static constexpr Index kTickets = 4096;

  Queue queue_for(ElementType type) const {
    return type == ElementType::fp32 ? Queue{stream(), Precision::fp32} : queue_;
  }
  static Index packs_in(Queue queue, std::span<const float> values) {
    return std::ssize(values) * kFloatBytes / (kLanes * value_bytes(queue.precision));
  }
  static void add(Queue queue, std::span<const float> values, std::span<float> totals) {
    add_tensors(queue, packs_in(queue, values), values.data(), totals.data(), totals.data());
  }

  void copy_bytes(const void* from, void* to, std::size_t bytes) const override {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy");
  }

  DeviceOptions options_;
  Stream stream_;
  Stream upload_stream_ = make_stream();
  Event uploaded_ = make_event();
  Queue queue_;
  Pages tickets_ = allocate(kTickets * Index{sizeof(unsigned)});
  Blas blas_ = make_blas();
  mutable ConvTuner tuner_;
};

}  // namespace

std::unique_ptr<CudaDevice> make_device(const DeviceOptions& options) {
  return std::make_unique<Gpu>(options);
}

}  // namespace trainerd::inline kernels::cuda
