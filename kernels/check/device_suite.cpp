#include "kernels/check/device_suite.h"

#include <deque>
#include <numeric>

#include "base/error.h"
#include "kernels/check/numbers.h"
#include "kernels/check/op_suite.h"
#include "kernels/fixed_point.h"
#include "kernels/reference/backend.h"

namespace trainerd {
namespace {

constexpr Index kGrains = 301;  // Several blocks of threads, and part of one.
constexpr Index kCount = kGrains * kGrainLength;

class FlatChecks {
 public:
  explicit FlatChecks(const Device& device) : device_(device) {}

  std::vector<std::string> run() && {
    for (const UpdateRule rule : {UpdateRule::sgd, UpdateRule::momentum, UpdateRule::nesterov,
                                  UpdateRule::rmsprop, UpdateRule::adam}) {
      expect(commits(rule), fmt::format("the commit by rule {}", static_cast<int>(rule)));
    }
    expect(accumulates(), "the sum of slices");
    expect(sums_in_fixed_point(), "the sum in fixed point");
    expect(raises_alarms(), "the search for values that are not finite");
    expect(sums_squares(), "the weight decay's loss");
    expect(blends(), "the blend of two buffers");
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
  std::vector<T> get(std::span<T> remote) const {
    std::vector<T> values(remote.size());
    device_.copy(remote, std::span(values));
    device_.finish();
    return values;
  }

  static std::vector<Treatment> treatments() {
    std::vector<Treatment> grains(kGrains);
    for (Index i = 0; i < kGrains; ++i) grains[i] = static_cast<Treatment>(i % 4);
    return grains;
  }

  bool commits(UpdateRule rule) {
    const Commit commit{{rule, 0.1F, 0.01F, 0.9F, 0.99F, 1e-3F}, 0.25F, 0.9, 0.2};
    const std::vector<Treatment> grains = treatments();
    const std::vector<float> sum = noise(kCount, 1);
    std::vector<float> state = noise(2 * kCount, 0);
    state.resize(3 * kCount, 0.25F);
    const std::span<float> remote = put(state);
    device_.commit(
        put(std::vector{commit}).data(),
        {put(grains), remote.first(kCount), remote.subspan(kCount, kCount), remote.last(kCount)},
        put(sum));

    for (Index i = 0; i < kCount; ++i) {
      const Treatment treatment = grains[i / kGrainLength];
      if (!is_learning(treatment)) {
        state[i] = commit.averaged(treatment, state[i], sum[i]);
        continue;
      }
      const float gradient = sum[i] * commit.gradient_factor;
      const Update& u = commit.update;
      host_->update({rule, u.rate, commit.weight_decay(treatment), u.momentum, u.decay, u.epsilon,
                     1, &state[i], &gradient, &state[kCount + i], &state[2 * kCount + i]});
    }
    return get(remote) == state;
  }

  bool accumulates() {
    std::vector<float> totals = noise(kCount, 0);
    const std::span<float> remote = put(totals);
    device_.accumulate(put(noise(kCount, 1)), remote);
    host_->accumulate(noise(kCount, 1), totals);
    return get(remote) == totals;
  }

  bool sums_in_fixed_point() {
    std::vector<std::int64_t> totals(kCount, 12345);
    std::vector<float> values = noise(kCount, 0);
    const std::span<std::int64_t> remote_totals = put(totals);
    const std::span<float> remote_values = put(values);
    const std::span<Alarm> misfit = put(std::vector<Alarm>(1));
    device_.add_as_fixed_point(remote_values, 1, remote_totals, misfit.data());
    device_.take_from_fixed_point(remote_totals, remote_values);
    const bool fits = add_as_fixed_point(values, 1, totals);
    take_from_fixed_point(totals, values);
    return fits && get(misfit)[0] == 0 && get(remote_totals) == totals &&
           get(remote_values) == values;
  }

  bool raises_alarms() {
    bool is_right = true;
    for (const float last : {0.5F, 2.0F, -INFINITY, NAN}) {
      std::vector<float> values = noise(kCount, 0);
      values.back() = last;
      const std::span<Alarm> alarms = put(std::vector<Alarm>(2));
      device_.find_non_finite(put(values), alarms.data());
      device_.add_as_fixed_point(put(values), 1, put(std::vector<std::int64_t>(kCount)),
                                 &alarms[1]);
      is_right &= get(alarms) == std::vector<Alarm>{!std::isfinite(last), last != 0.5F};
    }
    return is_right;
  }

  bool sums_squares() {
    const std::vector<Treatment> grains = treatments();
    const std::vector<float> weights = noise(kCount, 0);
    const std::span<double> remote = put(std::vector<double>(2));
    device_.sum_squares({put(grains), put(weights), {}, {}}, remote);
    const std::vector<double> sums = get(remote);
    double expected = 0;
    for (Index i = 0; i < kCount; ++i) {
      if (grains[i / kGrainLength] == Treatment::learn_with_decay)
        expected += weights[i] * weights[i];
    }
    return std::abs(sums[0] + sums[1] - expected) < 1e-5 * expected;
  }

  bool blends() {
    const std::vector<Blend> pieces{{{3, 1000}, 0.5F, 0.25F}, {{1024, kCount}, 2, -1, 0.75F}};
    std::vector<float> target = noise(kCount, 0);
    std::vector<double> expected(pieces.size());
    const std::span<float> remote = put(target);
    const std::span<double> sums = put(expected);
    device_.blend(put(pieces), put(noise(kCount, 1)), remote);
    device_.sum_piece_squares(put(pieces), remote, sums);
    host_->blend(pieces, noise(kCount, 1), target);
    host_->sum_piece_squares(pieces, target, expected);
    const auto is_close = [](double got, double wanted) {
      return std::abs(got - wanted) < 1e-5 * wanted;
    };
    return get(remote) == target && std::ranges::equal(get(sums), expected, is_close);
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

}  // namespace trainerd
