#include "kernels/cuda/device.h"

#include "base/error.h"
#include "base/overloaded.h"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/dense.h"
#include "kernels/cuda/host_copy.h"
#include "kernels/cuda/jpeg_decoder.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::cuda {
namespace {

class Graph final : public Recording {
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
    check(cudaStreamEndCapture(stream, &raw), "record a graph (--nocuda_graphs does without)");
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(raw);
    cudaGraphExec_t executable = nullptr;
    // Without the flag, sums would lose their stream's priority.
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

Stream first_stream_on(int ordinal) {
  if (const cudaError_t status = cudaSetDevice(ordinal); status != cudaSuccess) {
    throw Failure(
        "cannot open the GPU: {}. nvidia-smi shows who else has it, and --device=cpu "
        "trains without it",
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
        tuner_(stream(), options.cache) {}

  cudaStream_t stream() const override { return stream_.get(); }

  std::string description() const override {
    return fmt::format("{} in {}", options_.name, name_of(options_.precision));
  }

  std::optional<std::string> why_unsupported(const Op& op) const override {
    const auto* pool = std::get_if<Pool>(&op);
    if (pool != nullptr && pool->kind == Pool::Kind::max &&
        pool->window.cells() > kMostMaxPoolCells) {
      return fmt::format("a max pool's window may have {} cells at most", kMostMaxPoolCells);
    }
    return std::nullopt;
  }

  Index tensor_bytes(Shape shape) const override { return Nhwc{shape}.bytes(options_.precision); }

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override {
    return std::visit(
        Overloaded{
            [&](const Conv& op) {
              return make_kernel(op, spec, queue_, tuner_, options_.deterministic);
            },
            [&](const Dense& op) { return make_kernel(op, spec, queue_, blas_.get()); },
            [&](const auto& op) { return make_kernel(op, spec, queue_); },
        },
        spec.op);
  }

  Index free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "tell its free memory");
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

  std::unique_ptr<Recording> record(const std::function<void()>& work) const override {
    return std::make_unique<Graph>(stream(), work);
  }

  void import_tensor(Shape shape, const float* plain, float* tensor) const override {
    const std::vector<std::byte> bytes = to_gpu_form({shape}, options_.precision, plain);
    copy_bytes(bytes.data(), tensor, bytes.size());
    finish();
  }
  void export_tensor(Shape shape, const float* tensor, float* plain) const override {
    std::vector<std::byte> bytes(tensor_bytes(shape));
    copy_bytes(tensor, bytes.data(), bytes.size());
    finish();
    from_gpu_form({shape}, options_.precision, bytes, plain);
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
    add({stream(), Precision::fp32}, values, totals);
  }
  void add_as_fixed_point(std::span<const float> values, float limit,
                          std::span<std::int64_t> totals, Alarm* misfit) const override {
    cuda::add_as_fixed_point(queue_, values, limit, totals, misfit);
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
  void find_non_finite(std::span<const float> values, Alarm* found) const override {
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
  static void add(Queue queue, std::span<const float> values, std::span<float> totals) {
    const Index packs = std::ssize(values) * kFloatBytes / (kLanes * value_bytes(queue.precision));
    add_tensors(queue, packs, values.data(), totals.data(), totals.data());
  }

  void copy_bytes(const void* from, void* to, std::size_t bytes) const override {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy");
  }

  DeviceOptions options_;
  Stream stream_;
  Stream upload_stream_ = make_stream();
  Event uploaded_ = make_event();
  Queue queue_;
  Blas blas_ = make_blas();
  mutable ConvTuner tuner_;
};

}  // namespace

std::unique_ptr<CudaDevice> make_device(const DeviceOptions& options) {
  return std::make_unique<Gpu>(options);
}

}  // namespace trainerd::cuda
