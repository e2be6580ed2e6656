// In asynchronous training a parameter server applies each worker's gradients to its parts of the
// model. It needs no model for that, because each part says what kinds of parameter it holds.
#pragma once

#include "comm/parameter_store.h"
#include "kernels/update.h"

namespace trainerd::train {

// A part has these rows. The kinds row has one ParameterKind for each kParameterAlignment weights,
// and the rows of the optimizer's slots end where the learned tensors do.
enum ServerRow { kWeightsRow, kKindsRow, kFirstSlotRow };

// A worker sends this struct as raw bytes beside its gradients.
struct ServerUpdate {
  Commit commit;  // Its gradient factor turns the worker's gradients into their mean.
  float statistics_factor = 1;
};

// `message` is a ServerUpdate. Throws Failure if the sizes do not match.
void apply_served_update(ParameterStore::Rows rows, std::span<std::byte> gradients,
                         std::string_view message);

}  // namespace trainerd::train
