// simd.cpp includes this file for the sigmoids, and for the activations that multiply x by one:
// GELU, SiLU and hard swish. It also has the softmax of attention, which shares their exponential.

// This evaluates a polynomial whose coefficients are listed from the highest power down.
template <class... Lower>
HWY_INLINE Vector polynomial(Vector x, float highest, Lower... lower) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(lower))), ...);
  return sum;
}

// Exponents stay within this, which keeps later products clear of the slow denormals.
constexpr float kExpLimit = 40;

// This computes exp(factor * x) to a few units in the last place, if |x| is at most kExpLimit.
HWY_INLINE Vector exp_of_multiple(float factor, Vector x) {
  // Adding this leaves the nearest integer in the low bits, with the exponent's bias.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vector to_base_2 = splat(factor * 1.44269504F);
  const Vector rounded = hn::MulAdd(x, to_base_2, splat(kRounder));
  const Vector rest = hn::MulSub(x, to_base_2, hn::Sub(rounded, splat(kRounder)));
  return hn::Mul(polynomial(rest, 0.00132647271F, 0.00967151265F, 0.0555073374F, 0.240222421F,
                            0.693146978F, 1.0F),
                 hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), rounded))));
}

// This is exp(x) for x <= 0, and lets a NaN through.
HWY_INLINE Vector exp_of_negative(Vector x) {
  return exp_of_multiple(1, hn::IfThenElse(hn::Lt(x, splat(-kExpLimit)), splat(-kExpLimit), x));
}

struct Tangent {
  Vector value;
  Vector slope;
};

HWY_INLINE Tangent sigmoid_of(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Vector upper = hn::Div(splat(1), hn::Add(small, splat(1)));
  const Vector lower = hn::Mul(small, upper);
  return {hn::IfThenElse(hn::Lt(x, zeros()), lower, upper), hn::Mul(lower, upper)};
}

// The clamps may lose a NaN, but the product with x restores it.
HWY_INLINE Tangent silu_of(Vector x) {
  const Vector bounded = hn::Min(hn::Max(x, splat(-kExpLimit)), splat(kExpLimit));
  const Vector gate = hn::Div(splat(1), hn::Add(exp_of_multiple(-1, bounded), splat(1)));
  const Vector value = hn::Mul(x, gate);
  return {value, hn::NegMulAdd(value, gate, hn::Add(value, gate))};
}

HWY_INLINE Tangent hard_sigmoid_of(Vector x) {
  const Vector line = rectified(hn::MulAdd(x, splat(1 / 6.0F), splat(0.5F)));
  return {hn::IfThenElse(hn::Gt(line, splat(1)), splat(1), line),
          hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(3)), splat(1 / 6.0F))};
}

// The normal distribution follows Abramowitz and Stegun's formula 26.2.17, which errs by 7.5e-8.
HWY_INLINE Tangent normal_of(Vector x) {
  const Vector density =
      hn::Mul(exp_of_negative(hn::Mul(hn::Mul(x, x), splat(-0.5F))), splat(0.398942280F));
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  const Vector tail = hn::Mul(
      hn::Mul(density, t),
      polynomial(t, 1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F));
  return {hn::IfThenElse(hn::Lt(x, zeros()), tail, hn::Sub(splat(1), tail)), density};
}

HWY_INLINE Tangent times_x(Vector x, Tangent gate) {
  return {hn::Mul(x, gate.value), hn::MulAdd(x, gate.slope, gate.value)};
}

// This calls body(the function that gives the activation's Tangent), so that loops inline it.
template <class Body>
HWY_INLINE void with_activation(Activation::Kind kind, const Body& body) {
  switch (kind) {
    case Activation::Kind::gelu:
      return body([](Vector x) HWY_ATTR { return times_x(x, normal_of(x)); });
    case Activation::Kind::silu:
      return body([](Vector x) HWY_ATTR { return silu_of(x); });
    case Activation::Kind::sigmoid:
      return body([](Vector x) HWY_ATTR { return sigmoid_of(x); });
    case Activation::Kind::hard_sigmoid:
      return body([](Vector x) HWY_ATTR { return hard_sigmoid_of(x); });
    case Activation::Kind::hard_swish:
      return body([](Vector x) HWY_ATTR { return times_x(x, hard_sigmoid_of(x)); });
  }
}

template <class Stored>
void activate(Activation::Kind kind, const float* x, Index pixels, float* y) {
  with_activation(kind, [=](const auto& tangent) HWY_ATTR {
    for (Index i = 0; i < pixels; ++i) Stored::store(tangent(Stored::load(x, i)).value, y, i);
  });
}

template <class Stored>
void activate_backward(Activation::Kind kind, const float* x, const float* dy, Index pixels,
                       float* dx) {
  with_activation(kind, [=](const auto& tangent) HWY_ATTR {
    for (Index i = 0; i < pixels; ++i)
      Stored::store(hn::Mul(tangent(Stored::load(x, i)).slope, Stored::load(dy, i)), dx, i);
  });
}

template <class Stored>
void activate_with_slopes(Activation::Kind kind, float* x, Index pixels, float* slopes) {
  with_activation(kind, [=](const auto& tangent) HWY_ATTR {
    for (Index i = 0; i < pixels; ++i) {
      const Tangent result = tangent(Stored::load(x, i));
      Stored::store(result.value, x, i);
      store(result.slope, slopes, i);
    }
  });
}

void softmax(float* row, Index count, float scale) {
  const Index vectors = ceil_div(count, kLanes);
  const auto in_last = hn::FirstN(Floats(), count - (vectors - 1) * kLanes);
  const auto scaled = [=](Index i) HWY_ATTR { return hn::Mul(load(row, i), splat(scale)); };
  Vector largest = hn::IfThenElse(in_last, scaled(vectors - 1), splat(-INFINITY));
  for (Index i = 0; i + 1 < vectors; ++i) largest = hn::Max(largest, scaled(i));
  largest = hn::MaxOfLanes(Floats(), largest);
  Vector total = zeros();
  for (Index i = 0; i < vectors; ++i) {
    Vector power = exp_of_negative(hn::Sub(scaled(i), largest));
    if (i + 1 == vectors) power = hn::IfThenElseZero(in_last, power);
    store(power, row, i);
    total = hn::Add(total, power);
  }
  const Vector inverse = hn::Div(splat(1), hn::SumOfLanes(Floats(), total));
  for (Index i = 0; i < vectors; ++i) store(hn::Mul(load(row, i), inverse), row, i);
}

void softmax_backward(const float* probabilities, Index count, float scale, float* row) {
  const Index vectors = ceil_div(count, kLanes);
  Vector expected = zeros();
  for (Index i = 0; i < vectors; ++i)
    expected = hn::MulAdd(load(probabilities, i), load(row, i), expected);
  expected = hn::SumOfLanes(Floats(), expected);
  for (Index i = 0; i < vectors; ++i) {
    const Vector weight = hn::Mul(load(probabilities, i), splat(scale));
    store(hn::Mul(weight, hn::Sub(load(row, i), expected)), row, i);
  }
}
