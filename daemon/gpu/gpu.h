#pragma once

#include "daemon/gpu/loader.h"
#include "daemon/job/settings.h"

namespace trainerd {

// Whether the settings ask for a GPU on this machine.
bool wants_gpu(const Settings& settings);

// One card, and the plug-in that drives it.
class Gpu {
 public:
  // The ranks of a host take its cards in turn. Throws BadInput.
  explicit Gpu(int local_rank);

  const Card& card() const { return driver_.cards[ordinal_]; }
  const GpuPlugin& plugin() const { return *plugin_.plugin; }

  // Throws Failure unless its kernels agree with the reference. It checks only what it has not met.
  std::unique_ptr<Device> open(Precision precision, bool deterministic) const;
  // Checks in any case, and returns the mismatches.
  std::vector<std::string> check(Precision precision) const;

 private:
  DeviceOptions options(Precision precision, bool deterministic) const;

  Driver driver_;
  int ordinal_;
  LoadedPlugin plugin_;
};

bool has_precision(int capability, Precision precision);
// The fastest one that such a card has Tensor Cores for.
Precision fastest_precision(int capability);

// For --check_gpu. Throws Failure.
void check_gpu(const Settings& settings, int local_rank);

}  // namespace trainerd
