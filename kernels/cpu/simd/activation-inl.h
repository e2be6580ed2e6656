// simd.cpp includes this file for bias, ReLU, dropout and the softmax's exponential.

void bias_relu(const LaneValues& bias, bool relu, float* y, Index pixels, LaneMask* mask) {
  const Vector offset = load(bias);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = hn::Add(load(y, i), offset);
    store(relu ? rectified(value) : value, y, i);
    if (mask != nullptr) mask[i] = positive_lanes(value);
  }
}

void bias_relu_backward(const LaneMask* mask, float* dy, Index pixels, PlaneSums& sums) {
  Vector sum = zeros();
  for (Index i = 0; i < pixels; ++i) {
    Vector gradient = load(dy, i);
    if (mask != nullptr) {
      gradient = masked(mask[i], gradient);
      store(gradient, dy, i);
    }
    sum = hn::Add(sum, gradient);
  }
  store(sum, sums.first);
}

void relu(float ceiling, const float* x, Index pixels, float* y) {
  const Vector top = hn::Set(Floats(), ceiling);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = rectified(load(x, i));
    store(hn::IfThenElse(hn::Gt(value, top), top, value), y, i);
  }
}

void relu_backward(float ceiling, const float* y, const float* dy, Index pixels, float* dx) {
  const Vector top = hn::Set(Floats(), ceiling);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = load(y, i);
    store(hn::IfThenElseZero(hn::And(hn::Gt(value, zeros()), hn::Lt(value, top)), load(dy, i)), dx,
          i);
  }
}

using Words = hn::RebindToUnsigned<Floats>;

// This is ElementBits::mix in every lane.
HWY_INLINE hn::Vec<Words> mix(hn::Vec<Words> bits) {
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits));
  bits = hn::Mul(bits, hn::Set(Words(), ElementBits::kFirstMultiplier));
  bits = hn::Xor(bits, hn::ShiftRight<13>(bits));
  bits = hn::Mul(bits, hn::Set(Words(), ElementBits::kSecondMultiplier));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

void dropout(const DropoutMask& mask, Shape shape, Index first_channel, const float* x, float* y) {
  const auto threshold = hn::Set(Words(), mask.threshold);
  const auto second_key = hn::Set(Words(), mask.bits.key[1]);
  const auto channels = hn::Set(Words(), static_cast<std::uint32_t>(shape.c));
  const Vector scale = hn::Set(Floats(), mask.scale);
  auto element = hn::Add(hn::Iota(Words(), static_cast<std::uint32_t>(first_channel)),
                         hn::Set(Words(), mask.bits.key[0]));
  for (Index i = 0; i < shape.pixels(); ++i) {
    const auto bits = mix(hn::Xor(mix(element), second_key));
    const auto dropped = hn::RebindMask(Floats(), hn::Lt(bits, threshold));
    store(hn::IfThenZeroElse(dropped, hn::Mul(load(x, i), scale)), y, i);
    element = hn::Add(element, channels);
  }
}

// `count` is a multiple of the lanes. Unlike the C library's exp, this is the same on every host.
void exponentiate(const float* x, float shift, Index count, float* y) {
  for (Index i = 0; i < count / lanes(); ++i) {
    store(hn::Exp(Floats(), hn::Sub(load(x, i), hn::Set(Floats(), shift))), y, i);
  }
}
