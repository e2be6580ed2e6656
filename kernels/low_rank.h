// These passes compute PowerSGD (Vogels, Karimireddy and Jaggi, 2019). With M a worker's gradient
// matrix plus its residual, a step sums P = M Q over the workers, makes P's columns orthonormal,
// and sums Q = M^T P. The optimizer gets P Q^T, and what that leaves of M is the new residual.
//
// P and Q are stored transposed, so each of their `rank` columns is contiguous.
#pragma once

#include <span>

#include "base/random.h"

namespace trainerd::inline kernels {

// Workers must end with the same weights. So every pass whose input they share has a fixed order of
// arithmetic, which gives the same bits on all back ends of one kind.
enum class LowRankPass {
  project,         // For some rows, this turns the gradient into M, and writes the worker's P.
  orthonormalize,  // This works on all of a summed P.
  project_back,    // For some columns, this writes the worker's Q to `own_q` and `summed_q`.
  // The last two commit a step. Nothing before them changes the residuals or the state.
  expand,  // For some rows, this writes the new residual, and P Q^T in place of M.
  keep_q,  // For some columns, this saves the summed Q as the next step's start.
};

// A piece is the work of one thread block or one CPU thread.
struct LowRankPiece {
  static constexpr Index kMostRows = 8;
  static constexpr Index kMostColumns = 256;

  Index offset;  // The matrix starts here in the gradients and in the residuals.
  Index rows;
  // With no columns, the piece is `rows` values that travel whole. The first pass copies them to
  // `p`, and `expand` copies their sums back.
  Index columns;
  Index p;  // These are the offsets of the matrix's P and Q.
  Index q;
  Range part{};
};

struct LowRankMemory {
  Index rank;
  std::span<float> gradients;
  std::span<float> residuals;
  std::span<float> p;
  std::span<float> q;
  std::span<float> own_q;
  std::span<float> summed_q;
  const float* loss_scale;  // The gradients are scaled by this, and the residuals are not.
};

// P's columns are often nearly parallel, and one round of Gram-Schmidt then leaves mostly rounding.
// So each column gets two. It is set to zero unless it keeps more than these shares of its squared
// length in them, because it would not be orthogonal to the others.
constexpr float least_kept_share(int round) { return round == 0 ? 0 : 0.25F; }
constexpr int kGramSchmidtRounds = 2;

// Every Q starts with these values, from -1 to 1. A column starts again whenever its P is zero,
// because it would otherwise stay zero for ever.
constexpr float first_q(Index place) {
  return static_cast<float>(ElementBits{{1, 2}}.at(static_cast<std::uint32_t>(place))) * 0x1p-31F -
         1;
}

// This is the host's implementation.
void run_low_rank_on_host(LowRankPass pass, std::span<const LowRankPiece> pieces,
                          const LowRankMemory& memory);

}  // namespace trainerd::inline kernels
