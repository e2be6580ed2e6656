#include "daemon/store/classifier.h"

#include "kernels/cpu/backend.h"
#include "models/plan/plan.h"

namespace trainerd::store {

Classifier::Classifier(const Model& model, std::span<const float> state, const Options& options)
    : backend_(make_cpu_backend({options.threads})),
      model_(options.fuses ? fuse(model, *backend_) : model),
      input_transform_({options.source,
                        {model.input().c, model.input().h, model.input().w},
                        options.max_samples,
                        options.scaling}),
      inference_(model_, *backend_, state, options.max_samples) {}

}  // namespace trainerd::store
