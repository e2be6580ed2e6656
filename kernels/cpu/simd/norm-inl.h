// simd.cpp includes this file for batch norm, fused with the add and the activation after it.

// This takes two passes, since raw squares lose digits and the first pass leaves the plane cached.
template <class Stored>
void moments(const float* x, Index pixels, PlaneSums& sums) {
  const Vector total = sum_over(pixels, [&](Index i) HWY_ATTR { return Stored::load(x, i); });
  const Vector mean = hn::Div(total, hn::Set(Floats(), static_cast<float>(pixels)));
  const Vector squares = sum_over(pixels, [&](Index i) HWY_ATTR {
    const Vector distance = hn::Sub(Stored::load(x, i), mean);
    return hn::Mul(distance, distance);
  });
  store(mean, sums.first);
  store(squares, sums.second);
}

// This calls body(the function that gives the activation's Tangent), so that loops inline it.
template <class Body>
HWY_INLINE void with_norm_activation(const NormActivation& activation, const Body& body) {
  if (activation.kind) return with_activation(*activation.kind, body);
  if (!activation.relu) return body([](Vector x) HWY_ATTR { return Tangent{x, splat(1)}; });
  const Vector top = splat(activation.ceiling);
  body([=](Vector x) HWY_ATTR {
    return Tangent{hn::IfThenElse(hn::Gt(x, top), top, rectified(x)),
                   hn::IfThenElseZero(hn::And(hn::Gt(x, zeros()), hn::Lt(x, top)), splat(1))};
  });
}

// A copy of a NormBlock's vectors stays in registers, which stores cannot alias.
template <class Stored>
struct NormVectors {
  Vector mean;
  Vector scale;
  Vector offset;

  HWY_INLINE explicit NormVectors(const NormBlock& norm)
      : mean(load(norm.mean)), scale(load(norm.scale)), offset(load(norm.offset)) {}

  HWY_INLINE Vector distance(const float* x, Index i) const {
    return hn::Sub(Stored::load(x, i), mean);
  }
  HWY_INLINE Vector normalized(Vector distance) const {
    return hn::MulAdd(distance, scale, offset);
  }
};

// This writes g = gradient(pixel, x - mean), and adds g and g * (x - mean) to `sums`. Two chains of
// each hide the latency of an addition.
template <class Stored, class Gradient>
HWY_INLINE void add_backward_sums(NormVectors<Stored> norm, const float* x, Index pixels, float* g,
                                  PlaneSums& sums, const Gradient& gradient) {
  const auto step = [=](Index i, Vector& plain, Vector& weighted) HWY_ATTR {
    const Vector distance = norm.distance(x, i);
    const Vector value = gradient(i, distance);
    Stored::store(value, g, i);
    plain = hn::Add(plain, value);
    weighted = hn::MulAdd(value, distance, weighted);
  };
  Vector plain = zeros();
  Vector weighted = zeros();
  Vector other_plain = zeros();
  Vector other_weighted = zeros();
  Index i = 0;
  for (; i + 2 <= pixels; i += 2) {
    step(i, plain, weighted);
    step(i + 1, other_plain, other_weighted);
  }
  if (i < pixels) step(i, plain, weighted);
  store(hn::Add(load(sums.first), hn::Add(plain, other_plain)), sums.first);
  store(hn::Add(load(sums.second), hn::Add(weighted, other_weighted)), sums.second);
}

template <class Stored>
HWY_INLINE Vector load_sum(const float* first, const float* second, Index i) {
  return second != nullptr ? hn::Add(Stored::load(first, i), Stored::load(second, i))
                           : Stored::load(first, i);
}

template <class Stored, class Result>
void normalize_rows(const NormBlock& block, const NormActivation& activation, const float* x,
                    const SpacedRows rows, float* y, float* slopes) {
  const NormVectors<Stored> norm(block);
  with_norm_activation(activation, [=](const auto& tangent) HWY_ATTR {
    for (Index row = 0, i = 0; row < rows.count; ++row) {
      float* to = y + row * rows.step;
      if (slopes == nullptr) {
        for (Index column = 0; column < rows.pixels; ++column, ++i)
          Result::store(tangent(norm.normalized(norm.distance(x, i))).value, to, column);
        continue;
      }
      for (Index column = 0; column < rows.pixels; ++column, ++i) {
        const Tangent result = tangent(norm.normalized(norm.distance(x, i)));
        Result::store(result.value, to, column);
        Stored::store(result.slope, slopes, i);
      }
    }
  });
}

template <class Stored>
void normalize(const NormBlock& block, const NormActivation& activation, const float* x,
               Index pixels, float* y) {
  normalize_rows<Stored, Stored>(block, activation, x, {1, pixels, 0}, y, nullptr);
}

template <class Stored>
void normalize_and_add(const NormBlock& block, bool relu, const float* x, const float* residual,
                       Index pixels, float* y, LaneMask* mask) {
  const NormVectors<Stored> norm(block);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = hn::Add(norm.normalized(norm.distance(x, i)), Stored::load(residual, i));
    Stored::store(relu ? rectified(value) : value, y, i);
    if (mask != nullptr) mask[i] = positive_lanes(value);
  }
}

template <class Stored>
void activated_backward_sums(const NormBlock& block, const NormActivation& activation,
                             const float* x, const float* second, Index pixels, float* g,
                             PlaneSums& sums) {
  const NormVectors<Stored> norm(block);
  sums = {};
  with_norm_activation(activation, [=, &sums](const auto& tangent) HWY_ATTR {
    add_backward_sums(norm, x, pixels, g, sums, [=](Index i, Vector distance) HWY_ATTR {
      return hn::Mul(load_sum<Stored>(g, second, i), tangent(norm.normalized(distance)).slope);
    });
  });
}

template <class Stored>
void masked_backward_sums(const NormBlock& block, const float* x, const LaneMask* mask,
                          const float* dy, const float* second, Index pixels, float* g,
                          PlaneSums& sums) {
  sums = {};
  add_backward_sums(NormVectors<Stored>(block), x, pixels, g, sums,
                    [=](Index i, Vector /*distance*/) HWY_ATTR {
                      return mask != nullptr ? masked(mask[i], load_sum<Stored>(dy, second, i))
                                             : load_sum<Stored>(dy, second, i);
                    });
}

template <class Stored>
void sloped_backward_sums(const NormBlock& block, const float* x, const float* dy,
                          const SpacedRows rows, float* g, PlaneSums& sums) {
  const NormVectors<Stored> norm(block);
  const Index row_floats = rows.pixels * Stored::kPitch;
  PlaneSums own{};
  for (Index row = 0; row < rows.count; ++row, x += row_floats, g += row_floats, dy += rows.step) {
    add_backward_sums(norm, x, rows.pixels, g, own, [=](Index i, Vector /*distance*/) HWY_ATTR {
      return hn::Mul(load(dy, i), Stored::load(g, i));
    });
  }
  sums = own;
}

template <class Stored, class Result>
void normalize_rows_backward(const NormBlock& block, const float* x, const float* g,
                             const SpacedRows rows, float* dx) {
  const NormVectors<Stored> norm(block);
  const Vector shift = load(block.shift);
  const Vector slope = load(block.slope);
  for (Index row = 0, i = 0; row < rows.count; ++row, dx += rows.step) {
    for (Index column = 0; column < rows.pixels; ++column, ++i) {
      const Vector centred =
          hn::NegMulAdd(norm.distance(x, i), slope, hn::Sub(Stored::load(g, i), shift));
      Result::store(hn::Mul(norm.scale, centred), dx, column);
    }
  }
}

template <class Stored>
void normalize_backward(const NormBlock& block, const float* x, const float* g, Index pixels,
                        float* dx) {
  normalize_rows_backward<Stored, Stored>(block, x, g, {1, pixels, 0}, dx);
}
