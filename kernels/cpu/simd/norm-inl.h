// simd.cpp includes this file for batch norm, fused with the add and the activation after it.

// This takes two passes, since raw squares lose digits and the first pass leaves the plane cached.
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

void normalize_backward_sums(const NormBlock& norm, bool relu, const float* x, const LaneMask* mask,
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

void normalize_and_activate(const NormBlock& norm, Activation::Kind kind, const float* x,
                            Index pixels, float* y) {
  const Vector mean = load(norm.mean);
  const Vector scale = load(norm.scale);
  const Vector offset = load(norm.offset);
  with_activation(kind, [=](const auto& tangent) HWY_ATTR {
    for (Index i = 0; i < pixels; ++i)
      store(tangent(hn::MulAdd(hn::Sub(load(x, i), mean), scale, offset)).value, y, i);
  });
}

void activated_backward_sums(const NormBlock& norm, Activation::Kind kind, const float* x,
                             const float* second, Index pixels, float* g, PlaneSums& sums) {
  const Vector mean = load(norm.mean);
  const Vector scale = load(norm.scale);
  const Vector offset = load(norm.offset);
  with_activation(kind, [=, &sums](const auto& tangent) HWY_ATTR {
    Vector plain_sum = zeros();
    Vector weighted_sum = zeros();
    for (Index i = 0; i < pixels; ++i) {
      const Vector distance = hn::Sub(load(x, i), mean);
      Vector gradient = load(g, i);
      if (second != nullptr) gradient = hn::Add(gradient, load(second, i));
      gradient = hn::Mul(gradient, tangent(hn::MulAdd(distance, scale, offset)).slope);
      store(gradient, g, i);
      plain_sum = hn::Add(plain_sum, gradient);
      weighted_sum = hn::MulAdd(gradient, distance, weighted_sum);
    }
    store(plain_sum, sums.first);
    store(weighted_sum, sums.second);
  });
}

void normalize_backward(const NormBlock& norm, const float* x, const float* g, Index pixels,
                        float* dx) {
  const Vector mean = load(norm.mean);
  const Vector scale = load(norm.scale);
  const Vector shift = load(norm.shift);
  const Vector slope = load(norm.slope);
  for (Index i = 0; i < pixels; ++i) {
    const Vector distance = hn::Sub(load(x, i), mean);
    store(hn::Mul(scale, hn::NegMulAdd(distance, slope, hn::Sub(load(g, i), shift))), dx, i);
  }
}
