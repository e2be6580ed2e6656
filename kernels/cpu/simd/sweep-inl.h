// simd.cpp includes this file for Winograd's transforms, each unrolled from its matrix.

// These are a row's nonzero terms. A factor of 1 comes first, since it needs no multiplication.
struct Terms {
  int count = 0;
  std::array<int, kMaxTerms> columns{};
  std::array<float, kMaxTerms> factors{};
};

constexpr std::array<Terms, kMaxTerms> terms_of(const SmallMatrix& matrix) {
  std::array<Terms, kMaxTerms> rows{};
  for (int i = 0; i < matrix.rows; ++i) {
    for (const bool is_one : {true, false}) {
      for (int j = 0; j < matrix.columns; ++j) {
        const double factor = matrix.at[i][j];
        if (factor == 0 || (factor == 1) != is_one) continue;
        rows[i].columns[rows[i].count] = j;
        rows[i].factors[rows[i].count++] = static_cast<float>(factor);
      }
    }
  }
  return rows;
}

template <std::size_t Number, class From, class To>
void sweep(const Sweep& given) {
  static constexpr SmallMatrix kMatrix =
      matrix_of(kSchemes[Number / kStages], Stage(Number % kStages));
  static constexpr std::array<Terms, kMaxTerms> kRows = terms_of(kMatrix);
  const Sweep s = given;  // Stores cannot alias a copy.
  for (Index line = 0; line < s.lines; ++line) {
    Index from = line * s.from_line;
    Index to = line * s.to_line;
    for (Index left = s.count; left > 0; --left, from += s.from_step, to += s.to_step) {
      if (s.next_from != 0) {
        UNROLLED for (int j = 0; j < kMatrix.columns; ++j)
            __builtin_prefetch(s.from[j] + from + s.next_from, 0, 2);
      }
      if (s.next_to != 0) {
        UNROLLED for (int i = 0; i < kMatrix.rows; ++i)
            __builtin_prefetch(s.to[i] + to + s.next_to, 1, 2);
      }
      Vector values[kMatrix.columns];  // NOLINT(modernize-avoid-c-arrays): these are registers.
      UNROLLED for (int j = 0; j < kMatrix.columns; ++j) values[j] =
          From::load(s.from[j] + from, 0);
      UNROLLED for (int i = 0; i < kMatrix.rows; ++i) {
        Vector sum = zeros();
        UNROLLED for (int t = 0; t < kMatrix.columns; ++t) {
          if (t >= kRows[i].count) continue;
          const Vector value = values[kRows[i].columns[t]];
          const float factor = kRows[i].factors[t];
          if (factor == 1) {
            sum = t == 0 ? value : hn::Add(sum, value);
          } else {
            sum = t == 0 ? hn::Mul(hn::Set(Floats(), factor), value)
                         : hn::MulAdd(hn::Set(Floats(), factor), value, sum);
          }
        }
        To::store(sum, s.to[i] + to, 0);
      }
    }
  }
}

template <class Stored, std::size_t... Numbers>
constexpr Sweeps sweep_table(std::index_sequence<Numbers...> /*numbers*/) {
  return {
      sweep<Numbers, std::conditional_t<reads_tensor(Stage(Numbers % kStages)), Stored, StoredFp32>,
            std::conditional_t<writes_tensor(Stage(Numbers % kStages)), Stored, StoredFp32>>...};
}
