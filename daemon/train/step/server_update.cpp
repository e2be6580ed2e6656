#include "daemon/train/step/server_update.h"

#include <cstring>

#include "base/error.h"
#include "kernels/cpu/backend.h"
#include "models/optim/optimizer.h"

namespace trainerd::train {
namespace {

std::span<float> floats_in(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / kFloatBytes};
}

std::vector<ParameterRange> ranges_of(std::span<const ParameterKind> kinds) {
  std::vector<ParameterRange> ranges;
  for (Index begin = 0; const ParameterKind kind : kinds) {
    if (ranges.empty() || ranges.back().kind != kind) ranges.push_back({{begin, begin}, kind});
    begin += kParameterAlignment;
    ranges.back().range.end = begin;
  }
  return ranges;
}

void require(bool holds) {
  if (!holds) throw Failure("it sent an update that does not fit the weights");
}

}  // namespace

void apply_served_update(ParameterStore::Rows rows, std::span<std::byte> gradients,
                         std::string_view message) {
  // This runs on the network thread, which must not take cores from a worker in the same process.
  thread_local const std::unique_ptr<HostBackend> backend = make_cpu_backend({.threads = 1});
  const std::vector<std::byte>& kinds = rows[kKindsRow];
  const StateView state{{reinterpret_cast<const ParameterKind*>(kinds.data()), kinds.size()},
                        floats_in(rows[kWeightsRow]),
                        floats_in(rows[kFirstSlotRow]),
                        floats_in(rows[kFirstSlotRow + 1])};
  const std::span<float> values = floats_in(gradients);
  ServerUpdate update;
  require(message.size() == sizeof update && values.size() == state.tensors.size() &&
          values.size() == kinds.size() * kParameterAlignment);
  std::memcpy(&update, message.data(), sizeof update);

  const float gradient_factor = std::exchange(update.commit.gradient_factor, 1);
  const std::size_t slots = slots_of(update.commit.update.rule).size();
  const std::vector<ParameterRange> ranges = ranges_of(state.parameter_kinds);
  for (const auto& [range, kind, rate_scale] : ranges) {
    const float factor = is_learning(kind) ? gradient_factor : update.statistics_factor;
    for (float& value : part(values, range)) value *= factor;
    for (std::size_t slot = 0; slot < slots && is_learning(kind); ++slot)
      require(std::ssize(floats_in(rows[kFirstSlotRow + slot])) >= range.end);
  }
  apply_update(*backend, update.commit, ranges, state, values);
}

}  // namespace trainerd::train
