// Part of simd.cpp: batch norm, fused with the add and the ReLU that follow it.

// Sums term(pixel) in four chains, which hides the latency of an addition.
template <class Term>
HWY_INLINE Vector sum_over(Index pixels, const Term& term) {
  Vector a = zeros();
  Vector b = zeros();
  Vector c = zeros();
  Vector d = zeros();
  Index i = 0;
  for (; i + 4 <= pixels; i += 4) {
    a = hn::Add(a, term(i));
    b = hn::Add(b, term(i + 1));
    c = hn::Add(c, term(i + 2));
    d = hn::Add(d, term(i + 3));
  }
  for (; i < pixels; ++i) a = hn::Add(a, term(i));
  return hn::Add(hn::Add(a, b), hn::Add(c, d));
}

// Two passes, since the plane is in cache after the first and a sum of raw squares loses digits.
void moments(const float* x, Index pixels, PlaneSums& sums) {
  const Vector total = sum_over(pixels, [&](Index i) HWY_ATTR { return load(x, i); });
  const Vector mean = hn::Div(total, hn::Set(Floats(), static_cast<float>(pixels)));
  const Vector squares = sum_over(pixels, [&](Index i) HWY_ATTR {
    const Vector distance = hn::Sub(load(x, i), mean);
    return hn::Mul(distance, distance);
  });
  store(mean, sums.first);
  store(squares, sums.second);
}

void normalize(const NormBlock& norm, bool relu, const float* x, const float* residual,
               Index pixels, float* y, LaneMask* mask) {
  const Vector mean = load(norm.mean);
  const Vector scale = load(norm.scale);
  const Vector offset = load(norm.offset);
  for (Index i = 0; i < pixels; ++i) {
    Vector value = hn::MulAdd(hn::Sub(load(x, i), mean), scale, offset);
    if (residual != nullptr) value = hn::Add(value, load(residual, i));
    store(relu ? rectified(value) : value, y, i);
    if (mask != nullptr) mask[i] = positive_lanes(value);
  }
}

void normalize_gather(const NormBlock& norm, bool relu, const float* x, const LaneMask* mask,
                      const float* dy, const float* second, Index pixels, float* g,
                      PlaneSums& sums) {
  const Vector mean = load(norm.mean);
  const Vector scale = load(norm.scale);
  const Vector offset = load(norm.offset);
  Vector plain_sum = zeros();
  Vector weighted_sum = zeros();
  for (Index i = 0; i < pixels; ++i) {
    const Vector distance = hn::Sub(load(x, i), mean);
    Vector gradient = load(dy, i);
    if (second != nullptr) gradient = hn::Add(gradient, load(second, i));
    if (mask != nullptr) {
      gradient = masked(mask[i], gradient);
    } else if (relu) {
      gradient = hn::IfThenElseZero(hn::Gt(hn::MulAdd(distance, scale, offset), zeros()), gradient);
    }
    store(gradient, g, i);
    plain_sum = hn::Add(plain_sum, gradient);
    weighted_sum = hn::MulAdd(gradient, distance, weighted_sum);
  }
  store(plain_sum, sums.first);
  store(weighted_sum, sums.second);
}

void normalize_backward(const NormBlock& norm, const float* x, const float* g, Index pixels,
                        float* dx) {
  const Vector mean = load(norm.mean);
  const Vector scale = load(norm.scale);
  const Vector drift = load(norm.drift);
  const Vector tilt = load(norm.tilt);
  for (Index i = 0; i < pixels; ++i) {
    const Vector distance = hn::Sub(load(x, i), mean);
    store(hn::Mul(scale, hn::NegMulAdd(distance, tilt, hn::Sub(load(g, i), drift))), dx, i);
  }
}
