#include "kernels/check/device_suite.h"

#include <deque>
#include <numeric>

#include "base/error.h"
#include "kernels/check/numbers.h"
#include "kernels/check/op_suite.h"
#include "kernels/reference/backend.h"

namespace trainerd::inline kernels {
namespace {

constexpr Index kBlocks = 301;  // This fills several thread blocks and part of another.
constexpr Index kCount = kBlocks * kParameterAlignment;

class FlatChecks {
 public:
  explicit FlatChecks(const Device& device) : device_(device) {}

  std::vector<std::string> run() && {
    for (const UpdateRule rule : {UpdateRule::sgd, UpdateRule::momentum, UpdateRule::nesterov,
                                  UpdateRule::rmsprop, UpdateRule::adam}) {
      expect(commits(rule), fmt::format("optimizer rule {}", static_cast<int>(rule)));
    }
    expect(accumulates(), "gradient accumulation");
    expect(sums_in_fixed_point(), "the sum in fixed point");
    expect(sets_error_flags(), "the search for values that are not finite");
    expect(sums_squares(), "the weight decay's loss");
    expect(blends(), "the blend of two buffers");
    expect(compresses(), "PowerSGD");
    expect(imports_images(), "the import of images");
    return std::move(mismatches_);
  }

 private:
  void expect(bool holds, const std::string& subject) {
    if (!holds) mismatches_.push_back(subject + " is wrong");
  }

  template <class T>
  std::span<T> put(const std::vector<T>& values) {
    const Pages& pages = buffers_.emplace_back(device_.allocate(values.size() * sizeof(T)));
    device_.copy(values, pages.as<T>());
    device_.finish();
    return pages.as<T>();
  }

  template <class T>
  std::vector<T> get(std::span<T> on_device) const {
    std::vector<T> values(on_device.size());
    device_.copy(on_device, std::span(values));
    device_.finish();
    return values;
  }

  static std::vector<ParameterKind> parameter_kinds() {
    std::vector<ParameterKind> kinds(kBlocks);
    for (Index i = 0; i < kBlocks; ++i) kinds[i] = static_cast<ParameterKind>(i % 4);
    return kinds;
  }

  bool commits(UpdateRule rule) {
    const Commit commit{{rule, 0.1F, 0.01F, 0.9F, 0.99F, 1e-3F}, 0.25F, 0.9, 0.2};
    const std::vector<ParameterKind> kinds = parameter_kinds();
    const std::vector<float> rate_scales = noise(kBlocks, 2);
    const std::vector<float> sum = noise(kCount, 1);
    std::vector<float> state = noise(2 * kCount, 0);
    state.resize(3 * kCount, 0.25F);
    const std::span<float> on_device = put(state);
    device_.commit(put(std::vector{commit}).data(),
                   {put(kinds), on_device.first(kCount), on_device.subspan(kCount, kCount),
                    on_device.last(kCount), put(rate_scales)},
                   put(sum));

    for (Index i = 0; i < kCount; ++i) {
      const ParameterKind parameter_kind = kinds[i / kParameterAlignment];
      if (!is_learning(parameter_kind)) {
        state[i] = commit.updated_statistic(parameter_kind, state[i], sum[i]);
        continue;
      }
      const float gradient = sum[i] * commit.gradient_factor;
      const Update& u = commit.update;
      const float rate = u.learning_rate * rate_scales[i / kParameterAlignment];
      host_->update({rule, rate, commit.weight_decay(parameter_kind), u.momentum, u.decay,
                     u.epsilon, 1, &state[i], &gradient, &state[kCount + i],
                     &state[2 * kCount + i]});
    }
    return get(on_device) == state;
  }

  bool accumulates() {
    std::vector<float> totals = noise(kCount, 0);
    const std::span<float> on_device = put(totals);
    device_.accumulate(put(noise(kCount, 1)), on_device);
    host_->accumulate(noise(kCount, 1), totals);
    return get(on_device) == totals;
  }

  bool sums_in_fixed_point() {
    std::vector<std::int64_t> totals(kCount, 12345);
    std::vector<float> values = noise(kCount, 0);
    const std::span<std::int64_t> remote_totals = put(totals);
    const std::span<float> remote_values = put(values);
    const std::span<ErrorFlag> out_of_range = put(std::vector<ErrorFlag>(1));
    device_.add_as_fixed_point(remote_values, 1, remote_totals, out_of_range.data());
    device_.take_from_fixed_point(remote_totals, remote_values);
    ErrorFlag host_flag = 0;
    host_->add_as_fixed_point(values, 1, totals, &host_flag);
    host_->take_from_fixed_point(totals, values);
    return host_flag == 0 && get(out_of_range)[0] == 0 && get(remote_totals) == totals &&
           get(remote_values) == values;
  }

  bool sets_error_flags() {
    bool is_right = true;
    for (const float last : {0.5F, 2.0F, -INFINITY, NAN}) {
      std::vector<float> values = noise(kCount, 0);
      values.back() = last;
      const std::span<ErrorFlag> flags = put(std::vector<ErrorFlag>(2));
      device_.find_non_finite(put(values), flags.data());
      device_.add_as_fixed_point(put(values), 1, put(std::vector<std::int64_t>(kCount)), &flags[1]);
      is_right &= get(flags) == std::vector<ErrorFlag>{!std::isfinite(last), last != 0.5F};
    }
    return is_right;
  }

  bool sums_squares() {
    const std::vector<ParameterKind> kinds = parameter_kinds();
    const std::vector<float> weights = noise(kCount, 0);
    const std::span<double> on_device = put(std::vector<double>(2));
    device_.sum_squares({put(kinds), put(weights), {}, {}}, on_device);
    const std::vector<double> sums = get(on_device);
    double expected = 0;
    for (Index i = 0; i < kCount; ++i) {
      if (kinds[i / kParameterAlignment] == ParameterKind::learn_with_decay)
        expected += weights[i] * weights[i];
    }
    return std::abs(sums[0] + sums[1] - expected) < 1e-5 * expected;
  }

  bool blends() {
    const std::vector<Blend> pieces{{{3, 1000}, 0.5F, 0.25F}, {{1024, kCount}, 2, -1, 0.75F}};
    std::vector<float> target = noise(kCount, 0);
    std::vector<double> expected(pieces.size());
    const std::span<float> on_device = put(target);
    const std::span<double> sums = put(expected);
    device_.blend(put(pieces), put(noise(kCount, 1)), on_device);
    device_.sum_piece_squares(put(pieces), on_device, sums);
    host_->blend(pieces, noise(kCount, 1), target);
    host_->sum_piece_squares(pieces, target, expected);
    const auto is_close = [](double got, double wanted) {
      return std::abs(got - wanted) < 1e-5 * wanted;
    };
    return get(on_device) == target && std::ranges::equal(get(sums), expected, is_close);
  }

  // A vector comes before the matrix, whose last pieces are short in both directions.
  bool compresses() {
    constexpr Index kRank = 5;
    constexpr Index kVector = 300;
    constexpr LowRankPiece kMatrix{kVector, 43, 270, kVector, 0};
    std::vector<LowRankPiece> rows{{0, kVector, 0, 0, 0}};
    std::vector<LowRankPiece> columns;
    for (Index i = 0; i * LowRankPiece::kMostRows < kMatrix.rows; ++i)
      rows.emplace_back(kMatrix).part = piece(i, LowRankPiece::kMostRows, kMatrix.rows);
    for (Index i = 0; i * LowRankPiece::kMostColumns < kMatrix.columns; ++i)
      columns.emplace_back(kMatrix).part = piece(i, LowRankPiece::kMostColumns, kMatrix.columns);

    const Index size = kVector + kMatrix.rows * kMatrix.columns;
    std::vector<std::vector<float>> host{noise(size, 0), noise(size, 1),
                                         noise(kVector + kRank * kMatrix.rows, 2)};
    host.insert(host.end(), 3, noise(kRank * kMatrix.columns, 3));
    host.push_back({4});
    // The third column of Q is zero, so that P loses a column.
    std::fill_n(host[3].begin() + 2 * kMatrix.columns, kMatrix.columns, 0.0F);
    std::vector<std::span<float>> own;
    own.reserve(host.size());
    for (const std::vector<float>& values : host) own.push_back(put(values));
    const auto memory_of = [](auto& all) {
      return LowRankMemory{kRank, all[0], all[1], all[2], all[3], all[4], all[5], all[6].data()};
    };
    for (const auto& [pass, pieces] :
         {std::pair(LowRankPass::project, rows),
          std::pair(LowRankPass::orthonormalize, std::vector{kMatrix}),
          std::pair(LowRankPass::project_back, columns), std::pair(LowRankPass::expand, rows),
          std::pair(LowRankPass::keep_q, columns)}) {
      device_.run_low_rank(pass, put(pieces), memory_of(own));
      host_->run_low_rank(pass, pieces, memory_of(host));
    }
    return std::ranges::equal(own, host, [&](std::span<float> got, const auto& expected) {
      return distance(get(got), expected) <= 1e-4 * norm(expected);
    });
  }

  bool imports_images() {
    constexpr Shape kShape{3, 3, 13, 11};
    std::vector<std::uint8_t> pixels(kShape.size());
    std::iota(pixels.begin(), pixels.end(), 0);
    const std::span<float> tensor =
        put(std::vector<float>(device_.tensor_bytes(kShape) / kFloatBytes, NAN));
    constexpr PixelScaling kScaling{{0x1p-7F, -1}, {0x1p-6F, -2}, {0x1p-8F, 0}};
    device_.import_images({kShape, kShape, kScaling}, put(pixels).data(), tensor.data());
    std::vector<float> expected(kShape.size());
    for (Index i = 0; i < kShape.size(); ++i) {
      const Index row = i / kShape.sample_size() * kShape.pixels() + i % kShape.pixels();
      const Index c = i / kShape.pixels() % kShape.c;
      expected[i] = static_cast<float>(pixels[row * kShape.c + c]) * kScaling.of(c).scale +
                    kScaling.of(c).offset;
    }
    const std::span<float> twin = put(std::vector<float>(tensor.size()));
    device_.import_tensor(kShape, expected.data(), twin.data());
    return get(std::as_writable_bytes(tensor)) == get(std::as_writable_bytes(twin));
  }

  const Device& device_;
  std::unique_ptr<HostBackend> host_ = make_reference_backend();
  std::deque<Pages> buffers_;
  std::vector<std::string> mismatches_;
};

}  // namespace

std::vector<std::string> flat_mismatches(const Device& device) { return FlatChecks(device).run(); }

std::vector<std::string> device_mismatches(const Device& device, Precision precision) {
  std::vector<std::string> all = flat_mismatches(device);
  const std::vector<std::string> of_ops = suite_mismatches(device, precision);
  all.insert(all.end(), of_ops.begin(), of_ops.end());
  return all;
}

}  // namespace trainerd::inline kernels
