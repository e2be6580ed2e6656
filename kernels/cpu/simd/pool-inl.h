// simd.cpp includes this file for pooling.

using Cells = hn::RebindToSigned<Floats>;
using CellBytes = hn::Rebind<std::uint8_t, Floats>;

// A patch is the part of one output's window that lies inside the input.
struct Patch {
  Range rows;
  Range columns;
  Index input_width;
  Index window_width;
  Index first_cell;

  // This calls visit(input pixel, position in the window).
  template <class Visit>
  HWY_INLINE void for_each_cell(const Visit& visit) const {
    for (Index y = 0; y < rows.size(); ++y) {
      for (Index x = 0; x < columns.size(); ++x) {
        visit((rows.begin + y) * input_width + columns.begin + x,
              static_cast<std::int32_t>(first_cell + y * window_width + x));
      }
    }
  }
  HWY_INLINE Vector weight() const {
    return hn::Set(Floats(), 1 / static_cast<float>(rows.size() * columns.size()));
  }
};

// This calls visit(output pixel, patch). `pool` is a copy so that stores cannot alias it.
template <class Visit>
HWY_INLINE void for_each_patch(const PoolPlane pool, const Visit& visit) {
  const WindowAxis& down = pool.window.rows;
  const WindowAxis& across = pool.window.columns;
  for (Index y = 0; y < pool.output.h; ++y) {
    const Range rows = down.inside(y, pool.input.h);
    for (Index x = 0; x < pool.output.w; ++x) {
      const Range columns = across.inside(x, pool.input.w);
      const Index cell =
          (rows.begin - down.start(y)) * across.size + columns.begin - across.start(x);
      visit(y * pool.output.w + x, Patch{rows, columns, pool.input.w, across.size, cell});
    }
  }
}

// The 2x2 pool with stride 2 is the commonest, so it has its own loop, over Quads.
HWY_INLINE bool is_2x2_stride_2(const PoolPlane& pool) {
  const auto does = [](WindowAxis axis, Index from, Index to) {
    return axis.size == 2 && axis.stride == 2 && axis.pad_before == 0 && from == 2 * to;
  };
  return does(pool.window.rows, pool.input.h, pool.output.h) &&
         does(pool.window.columns, pool.input.w, pool.output.w);
}

struct Quad {
  Index corner;
  Index input_width;

  template <class Visit>
  HWY_INLINE void for_each_cell(const Visit& visit) const {
    UNROLLED for (std::int32_t cell = 0; cell < 4; ++cell)
        visit(corner + cell / 2 * input_width + cell % 2, cell);
  }
};

template <class Visit>
HWY_INLINE void for_each_quad(const Shape output, const Visit& visit) {
  for (Index y = 0; y < output.h; ++y) {
    for (Index x = 0; x < output.w; ++x)
      visit(y * output.w + x, Quad{4 * y * output.w + 2 * x, 2 * output.w});
  }
}

template <class Stored>
void max_pool(const PoolPlane& pool, const float* x, float* y, std::uint8_t* argmax) {
  const auto take = [=](Index output, const auto& patch, Index first, Index first_cell) HWY_ATTR {
    Vector best = Stored::load(x, first);
    auto winner = hn::Set(Cells(), static_cast<std::int32_t>(first_cell));
    patch.for_each_cell([&](Index input, std::int32_t cell) HWY_ATTR {
      const Vector value = Stored::load(x, input);
      const auto wins = hn::Gt(value, best);
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(hn::RebindMask(Cells(), wins), hn::Set(Cells(), cell), winner);
    });
    Stored::store(best, y, output);
    if (argmax != nullptr) {
      hn::StoreU(hn::DemoteTo(CellBytes(), winner), CellBytes(), argmax + output * kLanes);
    }
  };
  if (is_2x2_stride_2(pool)) {
    return for_each_quad(
        pool.output, [=](Index output, Quad quad) HWY_ATTR { take(output, quad, quad.corner, 0); });
  }
  for_each_patch(pool, [=](Index output, const Patch& patch) HWY_ATTR {
    take(output, patch, patch.rows.begin * patch.input_width + patch.columns.begin,
         patch.first_cell);
  });
}

template <class Stored>
void max_pool_backward(const PoolPlane& pool, const float* dy, const std::uint8_t* argmax,
                       float* dx) {
  const auto give = [=](Index output, const auto& patch, bool adds) HWY_ATTR {
    const Vector gradient = Stored::load(dy, output);
    const auto winner = hn::PromoteTo(Cells(), hn::LoadU(CellBytes(), argmax + output * kLanes));
    patch.for_each_cell([&](Index input, std::int32_t cell) HWY_ATTR {
      const auto won = hn::RebindMask(Floats(), hn::Eq(winner, hn::Set(Cells(), cell)));
      const Vector share = hn::IfThenElseZero(won, gradient);
      Stored::store(adds ? hn::Add(Stored::load(dx, input), share) : share, dx, input);
    });
  };
  if (is_2x2_stride_2(pool)) {
    return for_each_quad(pool.output,
                         [=](Index output, Quad quad) HWY_ATTR { give(output, quad, false); });
  }
  std::fill_n(dx, pool.input.pixels() * Stored::kPitch, 0.0F);
  for_each_patch(pool,
                 [=](Index output, const Patch& patch) HWY_ATTR { give(output, patch, true); });
}

template <class Stored>
void average_pool(const PoolPlane& pool, const float* x, float* y) {
  for_each_patch(pool, [=](Index output, const Patch& patch) HWY_ATTR {
    Vector sum = zeros();
    patch.for_each_cell([&](Index input, std::int32_t /*cell*/)
                            HWY_ATTR { sum = hn::Add(sum, Stored::load(x, input)); });
    Stored::store(hn::Mul(sum, patch.weight()), y, output);
  });
}

template <class Stored>
void average_pool_backward(const PoolPlane& pool, const float* dy, float* dx) {
  std::fill_n(dx, pool.input.pixels() * Stored::kPitch, 0.0F);
  for_each_patch(pool, [=](Index output, const Patch& patch) HWY_ATTR {
    const Vector share = hn::Mul(Stored::load(dy, output), patch.weight());
    patch.for_each_cell([&](Index input, std::int32_t /*cell*/) HWY_ATTR {
      Stored::store(hn::Add(Stored::load(dx, input), share), dx, input);
    });
  });
}
