#include "daemon/train/step/frozen_input.h"

#include "base/error.h"

namespace trainerd::train {

void FrozenInput::load(std::span<float> values, std::span<Target> targets) {
  const SliceRequest request = sampler_().value_or(SliceRequest());
  ensure(request.samples.size() == targets.size(), "the sampler gives the worker's slices");
  for (Index n = 0; n < std::ssize(targets); ++n) {
    const std::optional<Index> sample =
        readable_sample(request, n, dataset_.size(), options_,
                        [&](Index one, bool /*is_stand_in*/) { return split_.rows[one] >= 0; });
    float* own = &values[n * width_];
    sample ? std::copy_n(&split_.values[split_.rows[*sample] * width_], width_, own)
           : std::fill_n(own, width_, 0.0F);
    targets[n] = sample ? Target{dataset_.label(*sample)} : Target::none();
    weight_and_smooth(options_, targets[n]);
  }
}

}  // namespace trainerd::train
