// simd.cpp includes this file for products and sums between a plane and one vector or another
// plane.

template <class Stored>
void scale_and_shift(const LaneValues& scale, const LaneValues& shift, const float* x, Index pixels,
                     float* y) {
  const Vector factor = load(scale);
  const Vector offset = load(shift);
  for (Index i = 0; i < pixels; ++i)
    Stored::store(hn::MulAdd(Stored::load(x, i), factor, offset), y, i);
}

template <class Stored>
void fill_plane(const LaneValues& values, float factor, Index pixels, float* y) {
  const Vector value = hn::Mul(load(values), splat(factor));
  for (Index i = 0; i < pixels; ++i) Stored::store(value, y, i);
}

template <class Stored>
void add_planes(const float* a, const float* b, Index pixels, float* y) {
  for (Index i = 0; i < pixels; ++i)
    Stored::store(hn::Add(Stored::load(a, i), Stored::load(b, i)), y, i);
}

template <class Stored>
void multiply_planes(const float* a, const float* b, Index pixels, float* y) {
  for (Index i = 0; i < pixels; ++i)
    Stored::store(hn::Mul(Stored::load(a, i), Stored::load(b, i)), y, i);
}

template <class Stored>
LaneValues sum_plane(const float* x, Index pixels) {
  LaneValues sums{};
  store(sum_over(pixels, [=](Index i) HWY_ATTR { return Stored::load(x, i); }), sums);
  return sums;
}

template <class Stored>
LaneValues dot_planes(const float* a, const float* b, Index pixels) {
  LaneValues sums{};
  store(sum_over(pixels,
                 [=](Index i) HWY_ATTR { return hn::Mul(Stored::load(a, i), Stored::load(b, i)); }),
        sums);
  return sums;
}
