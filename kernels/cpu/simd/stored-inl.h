// simd.cpp includes this file for the precisions in which tensors are stored. Loops take one of
// these types as their `Stored` parameter, and reach tensors only through it.

struct StoredFp32 {
  static constexpr Index kValuesPerFloat = 1;
  static constexpr Index kPitch = kLanes;

  static HWY_INLINE Vector load(const float* plane, Index pixel) {
    return hn::LoadU(Floats(), plane + pixel * kPitch);
  }
  static HWY_INLINE void store(Vector v, float* plane, Index pixel) {
    hn::StoreU(v, Floats(), plane + pixel * kPitch);
  }
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_TARGET <= HWY_AVX3
// Debian's Highway has no target with AVX-512 BF16, so its two instructions are written as
// assembly.
struct StoredBf16 {
  static constexpr Index kValuesPerFloat = 2;
  static constexpr Index kPitch = kLanes / 2;
  using Halves = hn::Rebind<std::uint16_t, Floats>;

  static HWY_INLINE hn::Vec<Halves> halves_at(const float* plane, Index pixel) {
    return hn::LoadU(Halves(), values_at<Bf16>(plane + pixel * kPitch));
  }
  static HWY_INLINE hn::Vec<Halves> rounded(Vector v) {
    hn::Vec<Halves> halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(v.raw));
    return halves;
  }
  // Each lane of the result holds that lane of both arguments.
  static HWY_INLINE Vector paired(hn::Vec<Halves> first, hn::Vec<Halves> second) {
    return hn::BitCast(Floats(), hn::Or(hn::PromoteTo(Words(), first),
                                        hn::ShiftLeft<16>(hn::PromoteTo(Words(), second))));
  }

  static HWY_INLINE Vector load(const float* plane, Index pixel) {
    return hn::BitCast(Floats(),
                       hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves_at(plane, pixel))));
  }
  static HWY_INLINE void store(Vector v, float* plane, Index pixel) {
    hn::StoreU(rounded(v), Halves(), values_at<Bf16>(plane + pixel * kPitch));
  }
  // Each lane of `a` and `b` holds a pair, and both products are added.
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

template <class From, class To>
void convert_vectors(const float* from, Index from_step, Index count, float* to, Index to_step) {
  for (Index i = 0; i < count; ++i)
    To::store(From::load(from + i * from_step, 0), to + i * to_step, 0);
}

template <class Stored>
void copy_vectors(const float* from, Index from_step, Index count, float* to, Index to_step) {
  const hn::CappedTag<float, Stored::kPitch> stored;
  for (Index i = 0; i < count; ++i)
    hn::StoreU(hn::LoadU(stored, from + i * from_step), stored, to + i * to_step);
}

// An odd last row or pixel is paired with zeros.
template <class Stored>
void pack_rows(const float* from, Index from_row, Index rows, Index vectors, float* to,
               Index to_row) {
  for (Index row = 0; row < rows; row += Stored::kValuesPerFloat, to += to_row) {
    for (Index v = 0; v < vectors; ++v) {
      Vector packed = load(from + row * from_row, v);
      if constexpr (Stored::kValuesPerFloat == 2) {
        const Vector next = row + 1 < rows ? load(from + (row + 1) * from_row, v) : zeros();
        packed = Stored::paired(Stored::rounded(packed), Stored::rounded(next));
      }
      store(packed, to, v);
    }
  }
}

template <class Stored>
void pack_pixels(const float* from, Index pixels, float* to) {
  if constexpr (Stored::kValuesPerFloat == 2) {
    for (Index i = 0; i < pixels / 2; ++i)
      store(Stored::paired(Stored::halves_at(from, 2 * i), Stored::halves_at(from, 2 * i + 1)), to,
            i);
    if (pixels % 2 == 0) return;
    store(Stored::paired(Stored::halves_at(from, pixels - 1), Stored::rounded(zeros())), to,
          pixels / 2);
  } else if (from != to) {
    copy_vectors<Stored>(from, kLanes, pixels, to, kLanes);
  }
}
