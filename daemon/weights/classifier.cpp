#include "daemon/weights/classifier.h"

#include "kernels/cpu/backend.h"
#include "models/fusion.h"

namespace trainerd {

Classifier::Classifier(const Model& model, std::span<const float> state, const Options& options)
    : backend_(make_cpu_backend({options.threads})),
      model_(options.fuses ? fuse(model, *backend_) : model),
      planes_({options.source,
               {model.input().c, model.input().h, model.input().w},
               options.most_samples,
               options.scaling}),
      inference_(model_, *backend_, state, options.most_samples) {}

}  // namespace trainerd
