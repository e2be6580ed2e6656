// simd.cpp includes this file for products and sums between a plane and one vector or another
// plane.

void scale_and_shift(const float* scale, const float* shift, const float* x, Index pixels,
                     float* y) {
  const Vector factor = load(scale, 0);
  const Vector offset = load(shift, 0);
  for (Index i = 0; i < pixels; ++i) store(hn::MulAdd(load(x, i), factor, offset), y, i);
}

void fill_plane(const float* vector, float factor, Index pixels, float* y) {
  const Vector value = hn::Mul(load(vector, 0), splat(factor));
  for (Index i = 0; i < pixels; ++i) store(value, y, i);
}

void multiply_planes(const float* a, const float* b, Index pixels, float* y) {
  for (Index i = 0; i < pixels; ++i) store(hn::Mul(load(a, i), load(b, i)), y, i);
}

void sum_plane(const float* x, Index pixels, float factor, float* sum) {
  const Vector total = sum_over(pixels, [=](Index i) HWY_ATTR { return load(x, i); });
  store(hn::Mul(total, splat(factor)), sum, 0);
}

void dot_planes(const float* a, const float* b, Index pixels, float* sum) {
  store(sum_over(pixels, [=](Index i) HWY_ATTR { return hn::Mul(load(a, i), load(b, i)); }), sum,
        0);
}
