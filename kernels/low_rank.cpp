#include "kernels/low_rank.h"

#include <algorithm>
#include <cmath>

namespace trainerd::inline kernels {
namespace {

// The compiler may not fuse or reorder these products and sums, however it vectorizes them.
void add_multiple(float factor, const float* x, Index count, float* y) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) y[i] += factor * x[i];
}

void scale(float factor, Index count, float* x) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) x[i] *= factor;
}

double ordered_dot(const float* a, const float* b, Index count) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

class MatrixPiece {
 public:
  MatrixPiece(const LowRankPiece& piece, const LowRankMemory& memory) : at_(piece), io_(memory) {}

  void project() const {
    for (Index row = at_.part.begin; row < at_.part.end; ++row) {
      float* m = row_of(io_.gradients, row);
      add_multiple(*io_.loss_scale, row_of(io_.residuals, row), at_.columns, m);
      for (Index r = 0; r < io_.rank; ++r) {
        const float* q = column_of(io_.q, r);
        float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
        for (Index i = 0; i < at_.columns; ++i) sum += m[i] * q[i];
        p(r)[row] = sum;
      }
    }
  }

  void orthonormalize() const {
    for (Index r = 0; r < io_.rank; ++r) {
      for (int round = 0; round < kGramSchmidtRounds; ++round) {
        for (Index earlier = 0; earlier < r; ++earlier) {
          const double overlap = ordered_dot(p(earlier), p(r), at_.rows);
          add_multiple(static_cast<float>(-overlap), p(earlier), at_.rows, p(r));
        }
        const double squares = ordered_dot(p(r), p(r), at_.rows);
        const bool is_kept = squares > least_kept_share(round) && std::isfinite(squares);
        const double factor = 1 / std::sqrt(squares);
        for (float& value : std::span(p(r), at_.rows))
          value = is_kept ? static_cast<float>(value * factor) : 0;
      }
    }
  }

  void project_back() const {
    const auto [first, count] = std::pair(at_.part.begin, at_.part.size());
    for (Index r = 0; r < io_.rank; ++r) std::fill_n(column_of(io_.own_q, r) + first, count, 0.0F);
    for (Index row = 0; row < at_.rows; ++row) {
      for (Index r = 0; r < io_.rank; ++r) {
        add_multiple(p(r)[row], row_of(io_.gradients, row) + first, count,
                     column_of(io_.own_q, r) + first);
      }
    }
    for (Index r = 0; r < io_.rank; ++r)
      std::copy_n(column_of(io_.own_q, r) + first, count, column_of(io_.summed_q, r) + first);
  }

  void expand() const {
    for (Index row = at_.part.begin; row < at_.part.end; ++row) {
      float* gradient = row_of(io_.gradients, row);
      float* residual = row_of(io_.residuals, row);
      std::copy_n(gradient, at_.columns, residual);
      std::fill_n(gradient, at_.columns, 0.0F);
      for (Index r = 0; r < io_.rank; ++r) {
        add_multiple(-p(r)[row], column_of(io_.own_q, r), at_.columns, residual);
        add_multiple(p(r)[row], column_of(io_.summed_q, r), at_.columns, gradient);
      }
      if (*io_.loss_scale != 1) scale(1 / *io_.loss_scale, at_.columns, residual);
    }
  }

  void keep_q() const {
    for (Index r = 0; r < io_.rank; ++r) {
      const bool is_zero = std::all_of(p(r), p(r) + at_.rows, [](float x) { return x == 0; });
      const Index start = at_.q + r * at_.columns;
      for (Index place = start + at_.part.begin; place < start + at_.part.end; ++place)
        io_.q[place] = is_zero ? first_q(place) : io_.summed_q[place];
    }
  }

 private:
  float* row_of(std::span<float> matrices, Index row) const {
    return &matrices[at_.offset + row * at_.columns];
  }
  float* p(Index r) const { return &io_.p[at_.p + r * at_.rows]; }
  float* column_of(std::span<float> q, Index r) const { return &q[at_.q + r * at_.columns]; }

  LowRankPiece at_;
  const LowRankMemory& io_;
};

void run_on_piece(LowRankPass pass, const LowRankPiece& piece, const LowRankMemory& memory) {
  if (piece.columns == 0) {
    float* values = &memory.gradients[piece.offset];
    if (pass == LowRankPass::project) std::copy_n(values, piece.rows, &memory.p[piece.p]);
    if (pass == LowRankPass::expand) std::copy_n(&memory.p[piece.p], piece.rows, values);
    return;
  }
  const MatrixPiece matrix(piece, memory);
  switch (pass) {
    case LowRankPass::project:
      return matrix.project();
    case LowRankPass::orthonormalize:
      return matrix.orthonormalize();
    case LowRankPass::project_back:
      return matrix.project_back();
    case LowRankPass::expand:
      return matrix.expand();
    case LowRankPass::keep_q:
      return matrix.keep_q();
  }
}

}  // namespace

void run_low_rank_on_host(LowRankPass pass, std::span<const LowRankPiece> pieces,
                          const LowRankMemory& memory) {
#pragma omp parallel for schedule(dynamic)
  for (const LowRankPiece& piece : pieces) run_on_piece(pass, piece, memory);
}

}  // namespace trainerd::inline kernels
