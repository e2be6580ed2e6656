// simd.cpp includes this file for the loops over flat buffers of any length.

// This calls body(tag, offset) for whole vectors, and then for the last floats one by one.
template <class Body>
HWY_INLINE void for_each_vector(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(Floats(), i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

void add(const float* a, const float* b, Index count, float* sum) {
  for_each_vector(count, [=](auto d, Index i) HWY_ATTR {
    hn::StoreU(hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, sum + i);
  });
}

bool all_finite(const float* x, Index count) {
  bool finite = true;
  for_each_vector(count, [&](auto d, Index i) HWY_ATTR {
    finite &= hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, x + i)));
  });
  return finite;
}

// This avoids fused multiply-adds: not every CPU has them, and all must give the same bits.
template <UpdateRule Rule>
void update_with(const Update u) {
  for_each_vector(u.count, [&](auto d, Index i) HWY_ATTR {
    const auto times = [d](float factor, auto v)
                           HWY_ATTR { return hn::Mul(hn::Set(d, factor), v); };
    const auto blend = [&](float* slot, float keep, auto addition) HWY_ATTR {
      const auto blended = hn::Add(times(keep, hn::LoadU(d, slot + i)), addition);
      hn::StoreU(blended, d, slot + i);
      return blended;
    };
    const auto w = hn::LoadU(d, u.weights + i);
    const auto g = hn::Add(hn::LoadU(d, u.gradients + i), times(u.weight_decay, w));
    auto step = times(u.learning_rate, g);
    if constexpr (Rule == UpdateRule::momentum) {
      step = times(u.learning_rate, blend(u.moments, u.momentum, g));
    } else if constexpr (Rule == UpdateRule::nesterov) {
      step = times(u.learning_rate, hn::Add(g, times(u.momentum, blend(u.moments, u.momentum, g))));
    } else if constexpr (Rule != UpdateRule::sgd) {
      const auto s = blend(u.squares, u.decay, hn::Mul(times(1 - u.decay, g), g));
      const auto epsilon = hn::Set(d, u.epsilon);
      if constexpr (Rule == UpdateRule::rmsprop) {
        step = blend(u.moments, u.momentum, hn::Div(step, hn::Sqrt(hn::Add(s, epsilon))));
      } else {
        const auto m = blend(u.moments, u.momentum, times(1 - u.momentum, g));
        step = hn::Div(times(u.learning_rate, m), hn::Add(hn::Sqrt(s), epsilon));
      }
    }
    hn::StoreU(hn::Sub(w, step), d, u.weights + i);
  });
}

void update(const Update& u) {
  switch (u.rule) {
    case UpdateRule::sgd:
      return update_with<UpdateRule::sgd>(u);
    case UpdateRule::momentum:
      return update_with<UpdateRule::momentum>(u);
    case UpdateRule::nesterov:
      return update_with<UpdateRule::nesterov>(u);
    case UpdateRule::rmsprop:
      return update_with<UpdateRule::rmsprop>(u);
    case UpdateRule::adam:
      return update_with<UpdateRule::adam>(u);
  }
}
