#include "kernels/cpu/backend.h"

#include <fmt/core.h>
#include <omp.h>

#include <atomic>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/cpu/decorator.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels {
namespace {

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(const cpu::Simd& simd, const CpuOptions& options) : simd_(simd), options_(options) {
    omp_set_dynamic(0);
    omp_set_num_threads(options.threads);
  }

  std::string description() const override {
    std::string isa = simd_.name;
    if (isa.starts_with("AVX3")) isa = "AVX-512";  // Highway has its own name for it.
    return fmt::format("{}, oneDNN {}{}", isa, onednn_version(), precision_suffix());
  }
  // oneDNN chooses its instruction set apart from Highway, and tells more of them apart.
  std::string fingerprint() const override {
    return fmt::format("{}, oneDNN {} at level {:#x}{}", simd_.name, onednn_version(),
                       static_cast<unsigned>(dnnl_get_effective_cpu_isa()), precision_suffix());
  }

  std::optional<std::string> why_unsupported(const Op& op) const override {
    return why_pool_is_too_large(op);
  }

  Index tensor_bytes(Shape shape) const override { return blocked(shape).size() * kFloatBytes; }

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override {
    const cpu::Setup setup{spec, simd_, options_};
    return std::visit([&](const auto& op) { return cpu::make_kernel(op, setup); }, spec.op);
  }

  bool fuses(const KernelSpec& spec) const override {
    const cpu::Setup setup{spec, simd_, options_};
    if (const auto* conv = std::get_if<Conv>(&spec.op)) return cpu::has_form(*conv, setup);
    if (const auto* dense = std::get_if<TokenDense>(&spec.op))
      return cpu::has_form(dense->as_conv(), setup);
    return std::holds_alternative<BatchNorm>(spec.op);
  }

  void import_tensor(Shape shape, const float* plain, float* tensor) const override {
    blocked(shape).from_plain(plain, tensor);
  }
  void export_tensor(Shape shape, const float* tensor, float* plain) const override {
    blocked(shape).to_plain(tensor, plain);
  }

  void add_tensor(std::span<const float> tensor, std::span<float> total) const override {
    parallel_pieces(std::ssize(tensor), [&](Range r) {
      simd_.add_planes(&total[r.begin], &tensor[r.begin], r.size() / simd_.pitch, &total[r.begin]);
    });
  }

  void accumulate(std::span<const float> values, std::span<float> totals) const override {
    parallel_pieces(std::ssize(values), [&](Range r) {
      simd_.add(&totals[r.begin], &values[r.begin], r.size(), &totals[r.begin]);
    });
  }

  bool all_finite(std::span<const float> values) const override {
    std::atomic<bool> finite = true;
    parallel_pieces(std::ssize(values), [&](Range r) {
      if (!simd_.all_finite(&values[r.begin], r.size())) finite = false;
    });
    return finite;
  }

  void update(const Update& update) const override {
    parallel_pieces(update.count, [&](Range r) { simd_.update(update.part(r)); });
  }

  void multiply_factors(const Factors& factors, float* gradient) const override {
    cpu::multiply_factors(simd_, factors, gradient);
  }
  void update_by_factors(const Update& update, const Factors& factors) const override {
    cpu::update_by_factors(simd_, update, factors);
  }

 private:
  cpu::Blocked blocked(Shape shape) const { return simd_.blocked(shape); }
  std::string_view precision_suffix() const {
    return options_.precision == Precision::bf16 ? kInBf16 : "";
  }

  const cpu::Simd& simd_;
  CpuOptions options_;
};

}  // namespace

bool cpu_has(Precision precision) { return cpu::best_simd(precision) != nullptr; }

std::unique_ptr<HostBackend> make_cpu_backend(const CpuOptions& options) {
  ensure(cpu_has(options.precision), "the CPU has the precision");
  return decorate_cpu_backend(
      std::make_unique<CpuBackend>(*cpu::best_simd(options.precision), options));
}

}  // namespace trainerd::inline kernels
