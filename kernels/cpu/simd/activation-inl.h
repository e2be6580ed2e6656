// simd.cpp includes this file for bias, ReLU, dropout and the softmax's exponential.

template <class Stored>
void bias_relu(const LaneValues& bias, bool relu, float* y, Index pixels, LaneMask* mask) {
  const Vector offset = load(bias);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = hn::Add(Stored::load(y, i), offset);
    Stored::store(relu ? rectified(value) : value, y, i);
    if (mask != nullptr) mask[i] = positive_lanes(value);
  }
}

template <class Stored>
void bias_relu_backward(const LaneMask* mask, float* dy, Index pixels, PlaneSums& sums) {
  Vector sum = zeros();
  for (Index i = 0; i < pixels; ++i) {
    Vector gradient = Stored::load(dy, i);
    if (mask != nullptr) {
      gradient = masked(mask[i], gradient);
      Stored::store(gradient, dy, i);
    }
    sum = hn::Add(sum, gradient);
  }
  store(sum, sums.first);
}

template <class Stored>
void relu(float ceiling, const float* x, Index pixels, float* y) {
  const Vector top = hn::Set(Floats(), ceiling);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = rectified(Stored::load(x, i));
    Stored::store(hn::IfThenElse(hn::Gt(value, top), top, value), y, i);
  }
}

template <class Stored>
void relu_backward(float ceiling, const float* y, const float* dy, Index pixels, float* dx) {
  const Vector top = hn::Set(Floats(), ceiling);
  for (Index i = 0; i < pixels; ++i) {
    const Vector value = Stored::load(y, i);
    Stored::store(hn::IfThenElseZero(hn::And(hn::Gt(value, zeros()), hn::Lt(value, top)),
                                     Stored::load(dy, i)),
                  dx, i);
  }
}

// This is ElementBits::mix in every lane.
HWY_INLINE hn::Vec<Words> mix(hn::Vec<Words> bits) {
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits));
  bits = hn::Mul(bits, hn::Set(Words(), ElementBits::kFirstMultiplier));
  bits = hn::Xor(bits, hn::ShiftRight<13>(bits));
  bits = hn::Mul(bits, hn::Set(Words(), ElementBits::kSecondMultiplier));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

template <class Stored>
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
    Stored::store(hn::IfThenZeroElse(dropped, hn::Mul(Stored::load(x, i), scale)), y, i);
    element = hn::Add(element, channels);
  }
}

// `count` is a multiple of the lanes. Unlike the C library's exp, this is the same on every host.
void exponentiate(const float* x, float shift, Index count, float* y) {
  for (Index i = 0; i < count / kLanes; ++i) {
    store(hn::Exp(Floats(), hn::Sub(load(x, i), hn::Set(Floats(), shift))), y, i);
  }
}
