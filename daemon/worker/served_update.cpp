#include "daemon/worker/served_update.h"

#include <cstring>

#include "base/error.h"
#include "kernels/reference/backend.h"
#include "models/optimizer.h"

namespace trainerd {
namespace {

std::span<float> floats_in(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / kFloatBytes};
}

void require(bool holds) {
  if (!holds) throw Failure("it sent an update that does not fit the weights");
}

}  // namespace

void apply_served_update(Store::Rows rows, std::span<std::byte> sum, std::string_view recipe) {
  static const std::unique_ptr<HostBackend> backend = make_reference_backend();
  const std::vector<std::byte>& treatments = rows[kServedTreatments];
  const std::span<float> weights = floats_in(rows[kServedWeights]);
  const std::span<float> terms = floats_in(sum);
  ServedRecipe given;
  require(recipe.size() == sizeof given && terms.size() == weights.size() &&
          weights.size() == treatments.size() * kGrainLength);
  std::memcpy(&given, recipe.data(), sizeof given);
  const Commit& commit = given.commit;
  const Index slots = std::ssize(slots_of(commit.update.rule));

  for (auto begin = treatments.begin(), end = begin; begin != treatments.end(); begin = end) {
    end = std::find_if(begin, treatments.end(), [&](std::byte other) { return other != *begin; });
    const Range range{(begin - treatments.begin()) * kGrainLength,
                      (end - treatments.begin()) * kGrainLength};
    const auto treatment = static_cast<Treatment>(*begin);
    if (!is_learning(treatment)) {
      for (Index i = range.begin; i < range.end; ++i) {
        weights[i] = commit.averaged(treatment, weights[i], given.statistics_factor * terms[i]);
      }
      continue;
    }
    for (Index i = range.begin; i < range.end; ++i) terms[i] *= commit.gradient_factor;
    const auto slot = [&](Index index) {
      const std::span<float> row = floats_in(rows[kServedSlots + index]);
      require(index >= slots || std::ssize(row) >= range.end);
      return index < slots ? row.data() : nullptr;
    };
    Update update = commit.update;
    update.weight_decay = commit.weight_decay(treatment);
    update.weights = weights.data();
    update.gradients = terms.data();
    update.moments = slot(0);
    update.squares = slot(1);
    backend->update(update.part(range));
  }
}

}  // namespace trainerd
