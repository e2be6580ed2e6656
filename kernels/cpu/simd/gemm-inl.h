// simd.cpp includes this file for matrix products and the transposition that feeds them.

// A block of C fills three quarters of the registers.
constexpr int kBlockRows = HWY_TARGET <= HWY_AVX3 ? 6 : 4;
constexpr int kBlockVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 3;

// A block prefetches at these distances from what it reads: A in each run, and B in each step.
struct Prefetch {
  Index a;
  Index first;
  Index second;
};

// This arithmetic rounds each product before it adds it.
struct Unfused {
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    return hn::Add(hn::Mul(a, b), sum);
  }
};

template <class Arithmetic, int Rows, int Vectors>
void multiply_block(const Gemm& p, const float* a, const float* b, float* c,
                    const Prefetch& given) {
  const Prefetch ahead = given;
  const Index a_row = p.a.row;
  const Index a_step = p.a.step;
  const Index b_vector = p.b.vector;
  const Index b_step = p.b.step;
  Vector sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): these are registers.
  UNROLLED for (int i = 0; i < Rows; ++i) {
    UNROLLED for (int v = 0; v < Vectors; ++v) {
      sums[i][v] = zeros();
      __builtin_prefetch(c + i * p.c.row + v * p.c.vector, 1);
    }
  }
  for (Index run = 0; run < p.runs; ++run, a += p.a.run, b += p.b.run) {
    UNROLLED for (int i = 0; i < Rows; ++i) __builtin_prefetch(a + ahead.a + i * a_row, 0, 2);
    const float* scalars = a;
    const float* vectors = b;
    for (Index left = p.run; left > 0; --left, scalars += a_step, vectors += b_step) {
      __builtin_prefetch(vectors + ahead.first, 0, 2);
      __builtin_prefetch(vectors + ahead.second, 0, 2);
      Vector row[Vectors];  // NOLINT(modernize-avoid-c-arrays)
      UNROLLED for (int v = 0; v < Vectors; ++v) row[v] = load(vectors + v * b_vector, 0);
      UNROLLED for (int i = 0; i < Rows; ++i) {
        const Vector factor = hn::Set(Floats(), scalars[i * a_row]);
        UNROLLED for (int v = 0; v < Vectors; ++v) {
          sums[i][v] = Arithmetic::multiply_add(factor, row[v], sums[i][v]);
        }
      }
    }
  }
  const Gemm::Result result = p.c;
  const bool adds = p.adds;
  UNROLLED for (int i = 0; i < Rows; ++i) {
    UNROLLED for (int v = 0; v < Vectors; ++v) {
      float* place = c + i * result.row + v * result.vector;
      store(adds ? hn::Add(load(place, 0), sums[i][v]) : sums[i][v], place, 0);
    }
  }
}

template <class Arithmetic, std::size_t... Shapes>
constexpr auto block_table(std::index_sequence<Shapes...> /*shapes*/) {
  return std::array{
      multiply_block<Arithmetic, Shapes / kBlockVectors + 1, Shapes % kBlockVectors + 1>...};
}

// Blocks are cut evenly, since a thin last one could not keep the multipliers busy.
template <class Arithmetic>
void multiply(const Gemm& p) {
  static constexpr auto kBlocks =
      block_table<Arithmetic>(std::make_index_sequence<std::size_t{kBlockRows} * kBlockVectors>());
  const EvenSplit down(p.rows, ceil_div(p.rows, kBlockRows));
  const EvenSplit across(p.vectors, ceil_div(p.vectors, kBlockVectors));
  for (Index j = 0; j < across.count(); ++j) {
    const Range vectors = across[j];
    for (Index i = 0; i < down.count(); ++i) {
      const Range rows = down[i];
      const float* a = p.a.data + rows.begin * p.a.row;
      const float* b = p.b.data + vectors.begin * p.b.vector;
      // The first blocks each prefetch two vectors of the next B. Later ones prefetch the next A,
      // if it has B's step.
      const Index next_b = j + 1 < across.count() ? vectors.size() * p.b.vector : p.next_b;
      const auto fetched = [&](Index vector) {
        if (vector < vectors.size()) return next_b + vector * p.b.vector;
        return p.a.step == p.b.step ? p.a.data + p.next_a - b : 0;
      };
      const Prefetch ahead{
          i + 1 < down.count() ? rows.size() * p.a.row : p.next_a - rows.begin * p.a.row,
          fetched(2 * i), fetched(2 * i + 1)};
      kBlocks[(rows.size() - 1) * kBlockVectors + vectors.size() - 1](
          p, a, b, p.c.data + rows.begin * p.c.row + vectors.begin * p.c.vector, ahead);
    }
  }
}

// Rows past the end repeat the last row, which only writes the same products twice.
void dot_rows(const float* a, Index a_rows, const float* b, Index b_rows, Index length,
              float* products, Index row) {
  constexpr Index kSide = kBlockVectors;
  for (Index first_b = 0; first_b < b_rows; first_b += kSide) {
    for (Index first_a = 0; first_a < a_rows; first_a += kSide) {
      const auto of_a = [&](Index i) { return std::min(first_a + i, a_rows - 1); };
      const auto of_b = [&](Index j) { return std::min(first_b + j, b_rows - 1); };
      Vector sums[kSide * kSide];  // NOLINT(modernize-avoid-c-arrays)
      UNROLLED for (Vector& sum : sums) sum = zeros();
      for (Index k = 0; k < length; k += kLanes) {
        UNROLLED for (Index j = 0; j < kSide; ++j)
            __builtin_prefetch(b + of_b(j) * length + k + 512, 0, 2);
        UNROLLED for (Index i = 0; i < kSide * kSide; ++i) {
          sums[i] = hn::MulAdd(load(a + of_a(i % kSide) * length + k, 0),
                               load(b + of_b(i / kSide) * length + k, 0), sums[i]);
        }
      }
      UNROLLED for (Index i = 0; i < kSide * kSide; ++i) {
        products[of_a(i % kSide) * row + of_b(i / kSide)] =
            hn::GetLane(hn::SumOfLanes(Floats(), sums[i]));
      }
    }
  }
}

// Each round moves the even lanes to the first half of the vectors, and the odd ones to the second.
void transpose(const float* from, Index from_row, float* to, Index to_row) {
  Vector rows[2][kLanes];  // NOLINT(modernize-avoid-c-arrays)
  UNROLLED for (int i = 0; i < kLanes; ++i) rows[0][i] = load(from + i * from_row, 0);
  constexpr int kRounds = std::countr_zero(std::size_t{kLanes});
#if HWY_TARGET != HWY_SCALAR
  UNROLLED for (int round = 0; round < kRounds; ++round) {
    const Vector* old = rows[round % 2];
    UNROLLED for (Index i = 0; i < kLanes / 2; ++i) {
      rows[1 - round % 2][i] = hn::ConcatEven(Floats(), old[2 * i + 1], old[2 * i]);
      rows[1 - round % 2][kLanes / 2 + i] = hn::ConcatOdd(Floats(), old[2 * i + 1], old[2 * i]);
    }
  }
#endif
  UNROLLED for (int i = 0; i < kLanes; ++i) store(rows[kRounds % 2][i], to + i * to_row, 0);
}
